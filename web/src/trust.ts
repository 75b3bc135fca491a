// Says whom to believe.

import { type Input, read } from "./files.js";
import { type Module, only } from "./module.js";

/** Public keys as their files hold them, or a signed trust list with its root's public key. */
export type Trust = { keys: Input[] } | { list: Input; root: Input };

/** What a root key has said of its list. */
export interface Edition {
  rootId: string;
  serial: bigint;
  /** Stored proofs still verify under a list that has ended, but a later list may revoke their key. */
  endsAt: Date;
}

/** An answer of the module, which has no dates and no large numbers. */
export type Plain<T> = T extends Date
  ? number
  : T extends bigint
    ? string
    : T extends object
      ? { [Key in keyof T]: Plain<T[Key]> }
      : T;

/** The latest time that a `Date` can hold. */
const LAST_DATE = 8.64e15;

export function date(millis: number): Date {
  return new Date(Math.min(millis, LAST_DATE));
}

/** The module's arguments for `setTrust`. */
export async function readTrust(trust: Trust): Promise<(Uint8Array | null)[]> {
  if ("list" in trust)
    return [await read(only(trust, "list", "root").list), await read(trust.root)];
  if (!Array.isArray(only(trust, "keys").keys)) throw new TypeError("keys is an array of files");
  return [null, ...(await Promise.all(trust.keys.map(read)))];
}

export function setTrust(module: Module, files: (Uint8Array | null)[]): Edition | null {
  const [list] = module.call<Plain<Edition> | null>("trust", files);
  return list && { ...list, serial: BigInt(list.serial), endsAt: date(list.endsAt) };
}
