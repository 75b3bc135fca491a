// Verifies receipts, issued documents and evidence.

import { type HashOptions, type Input, read, type Source, sha256 } from "./files.js";
import { Module, only, SetupError } from "./module.js";
import { date, type Edition, type Plain, readTrust, setTrust, type Trust } from "./trust.js";

export interface Refused {
  verified: false;
  /** The program's name for the reason, such as `bad_signature`. */
  reason: string;
  /** The reason in words. */
  why: string;
}

export interface Signed {
  verified: true;
  /** In 64 hexadecimal digits, of which the program shows the first 16. */
  keyId: string;
  /** By the signer's clock. */
  signedAt: Date;
  list: Edition | null;
}

export interface Receipt extends Signed {
  kind: "receipt" | "document";
  sha256: string;
  nonce: string;
  /** The name of the replica that signed for the key, if one did. */
  replica: string | null;
}

export interface Issued extends Receipt {
  content: Uint8Array<ArrayBuffer>;
}

/** What a receipt shows of the age of evidence. */
export interface Dating {
  keyId: string;
  signedAt: Date;
  /** Whether this bears out the time that the signer claims. */
  timely: boolean;
  /** Is set if the key was stolen later, so that only the receipt saves the evidence. */
  theftDeclaredAt: Date | null;
}

export type Evidence = Signed & {
  /** The name of the stream or the log. */
  stream: string;
  content: Uint8Array<ArrayBuffer>;
  forwardSecure: boolean;
  receipt: Dating | null;
} & (
    | { kind: "packet"; sequence: number; nodeBytes: number }
    | { kind: "line"; file: number; line: number; late: boolean }
  );

export interface ReceiptOptions extends HashOptions {
  /** Accepts only the nonce that you sent, given in hexadecimal. */
  nonce?: string;
}

export interface EvidenceOptions {
  /** Refuses evidence of any other stream or log. */
  stream?: string;
  /** A receipt for the packet's seal or for the line's evidence. */
  receipt?: Input;
  /** The public key of the receipt's server. Under a list that has this key, it may be left out. */
  receiptKey?: Input;
}

type Part = Uint8Array | string | undefined;

async function verify<Result extends Signed>(
  trust: Trust,
  call: string,
  given: () => Promise<Part[]>,
): Promise<(Result & { content: Uint8Array<ArrayBuffer> }) | Refused> {
  const module = await Module.create();
  const list = setTrust(module, await readTrust(trust));
  type Answer = Plain<Signed & { receipt?: Dating }> | Refused;
  const [answer, content] = module.call<Answer>(call, await given());
  if (!answer.verified) return answer;
  const { receipt: dating } = answer;
  const receipt = dating && {
    ...dating,
    signedAt: date(dating.signedAt),
    theftDeclaredAt: dating.theftDeclaredAt === null ? null : date(dating.theftDeclaredAt),
  };
  const signed: Signed = { ...answer, signedAt: date(answer.signedAt), list };
  return { ...(signed as Result), content, ...(dating && { receipt }) };
}

/** Checks that a server had this document, or one with this hash, by the receipt's time. */
export async function verifyReceipt(
  trust: Trust,
  receipt: Input,
  document: Source | { sha256: string },
  options: ReceiptOptions = {},
): Promise<Receipt | Refused> {
  const { nonce, ...hashing } = only(options, "nonce", "onProgress", "signal");
  const digest =
    typeof document === "object" && "sha256" in document
      ? String(only(document, "sha256").sha256)
      : await sha256(document, hashing);
  const given = async (): Promise<Part[]> => [await read(receipt), digest, nonce];
  const result = await verify<Receipt>(trust, "receipt", given);
  if (!result.verified) return result;
  const { content: _, ...fields } = result;
  return fields;
}

/** Checks a document that a server has issued, with its proof on its first line. */
export function verifyDocument(
  trust: Trust,
  file: Input,
  options: Pick<ReceiptOptions, "nonce"> = {},
): Promise<Issued | Refused> {
  return verify<Receipt>(trust, "receipt", async () => [
    await read(file),
    undefined,
    only(options, "nonce").nonce,
  ]);
}

/** Checks the evidence of one packet, or of one line of a log. */
export function verifyEvidence(
  trust: Trust,
  file: Input,
  options: EvidenceOptions = {},
): Promise<Evidence | Refused> {
  return verify<Evidence>(trust, "evidence", async () => {
    const { stream, receipt, receiptKey } = only(options, "stream", "receipt", "receiptKey");
    const dating = [receipt, receiptKey].filter((one) => one !== undefined);
    if (dating.length === 1 && (receipt === undefined || !("list" in trust))) {
      throw new SetupError("receipt and receiptKey go together");
    }
    return [await read(file), stream, ...(await Promise.all(dating.map(read)))];
  });
}
