// Says whom to believe.

import { type Input, read } from "./files.js";
import { type Module, SetupError } from "./module.js";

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

export async function setTrust(module: Module, trust: Trust): Promise<Edition | null> {
  if ("keys" in trust && "list" in trust) throw new SetupError("give keys or a list, not both");
  const files =
    "list" in trust
      ? [await read(trust.list), await read(trust.root)]
      : [null, ...(await Promise.all(trust.keys.map(read)))];
  const [list] = module.call<Plain<Edition> | null>("trust", files);
  return list && { ...list, serial: BigInt(list.serial), endsAt: date(list.endsAt) };
}
