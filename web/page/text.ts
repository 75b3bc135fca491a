// Makes text from files safe to read, and puts dates, sizes and files into words.

import type { Identity } from "../src/index.js";

/** Spells out what would not show, or would reorder the text around it. */
export function visible(text: string, keepsLines = false): string {
  return text.replace(/\r\n|[\p{C}\p{Zl}\p{Zp}]/gu, (hidden) =>
    keepsLines && /^(\r\n|\n|\t)$/.test(hidden)
      ? hidden
      : [...hidden].map((one) => `\\u{${one.codePointAt(0)?.toString(16)}}`).join(""),
  );
}

export function quoted(text: string): string {
  // The marks keep right-to-left text from drawing its neighbours in.
  return `“\u2068${visible(text)}\u2069”`;
}

export function when(time: Date): string {
  const format = { dateStyle: "long", timeStyle: "medium", timeZone: "UTC" } as const;
  return `${time.toLocaleString("en-GB", format)} UTC`;
}

export function size(bytes: number): string {
  return `${bytes.toLocaleString("en-GB")} ${bytes === 1 ? "byte" : "bytes"}`;
}

/** The part of a key's id that the program shows. */
export function short(keyId: string): string {
  return keyId.slice(0, 16);
}

export function describe(identity: Identity): string {
  switch (identity.kind) {
    case "key":
      return `the public key ${short(identity.keyId)}`;
    case "list":
      return "a signed trust list";
    case "evidence":
      return "evidence of a packet or of a log’s line";
    case "receipt":
      return "a receipt";
    case "document":
      return "an issued document";
    case "secret":
      return "a secret key, which its owner should never hand out";
    default:
      return identity.what ?? "an ordinary file";
  }
}
