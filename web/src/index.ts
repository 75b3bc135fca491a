export type { HashOptions, Identity, Input, Source } from "./files.js";
export { identify, sha256 } from "./files.js";
export type { Message, MessageOptions, Verdict } from "./messages.js";
export { MessageVerifier } from "./messages.js";
export type { Bytes } from "./module.js";
export { SetupError } from "./module.js";
export type {
  Dating,
  Evidence,
  EvidenceOptions,
  Issued,
  Receipt,
  ReceiptOptions,
  Refused,
  Signed,
} from "./proofs.js";
export { verifyDocument, verifyEvidence, verifyReceipt } from "./proofs.js";
export type { Edition, Trust } from "./trust.js";
