// Gives each file its part, asks for what is missing, and checks the proof.

import {
  type Evidence,
  type Identity,
  type Issued,
  type Receipt,
  type Refused,
  SetupError,
  type Trust,
  verifyDocument,
  verifyEvidence,
  verifyReceipt,
} from "../src/index.js";
import { describe, quoted, short } from "./text.js";

export interface Given {
  file: File;
  identity: Identity;
}

export type Outcome =
  | { state: "waiting" | "wrong"; sentences: string[] }
  | { state: "refused"; sentences: string[] }
  | { state: "holds"; proof: Receipt | Issued | Evidence; about: Given; content: Blob };

type Hash = (file: File) => Promise<string>;
type Of<Kind> = Given & { identity: Identity & { kind: Kind } };

/** Ends an examination early. */
class Stop extends Error {
  readonly outcome: Outcome;

  constructor(state: "waiting" | "wrong" | "refused", ...sentences: string[]) {
    super();
    this.outcome = { state, sentences };
  }
}

function name({ file }: Given): string {
  return quoted(file.name);
}

function named(one: Given): string {
  return `${name(one)} is ${describe(one.identity)}.`;
}

/** The files that have no part yet. */
class Unused {
  #files: Given[];
  /** The ids of the keys that have a part. A further copy of one does no harm. */
  readonly keyIds = new Set<string>();

  constructor(files: Given[]) {
    this.#files = files;
  }

  all<Kind extends Identity["kind"]>(...kinds: Kind[]): Of<Kind>[] {
    const isWanted = (one: Given): one is Of<Kind> => kinds.includes(one.identity.kind as Kind);
    return this.#files.filter(isWanted);
  }

  besides(one: Given): Given[] {
    return this.#files.filter((other) => other !== one);
  }

  take<One extends Given>(one: One): One {
    this.#files = this.besides(one);
    return one;
  }

  takeOnly<Kind extends Identity["kind"]>(what: string, ...kinds: Kind[]): Of<Kind> | undefined {
    const [first, ...others] = this.all(...kinds);
    if (first && others.length > 0) {
      const names = [first, ...others].map(name).join(" and ");
      throw new Stop("wrong", `This page checks one ${what} at a time. Keep one of ${names}.`);
    }
    return first && this.take(first);
  }

  /** `among` may have been taken already, since one key can have two parts. */
  takeKey(among: Of<"key">[], keyId: string, whose: string): File {
    const key = among.find(({ identity }) => identity.keyId === keyId);
    this.keyIds.add(keyId);
    if (key) return this.take(key).file;
    const wrong = this.all("key", "secret", "damaged", "other").map(named);
    const advice = "Get it from its owner, and not only from whoever gave you the proof.";
    const wanted = `Add the public key of ${whose}. Its id is ${short(keyId)}.`;
    throw new Stop("waiting", wanted, ...wrong, advice);
  }

  /** A file that was ignored could be taken for one that was checked. */
  ensureNone(): void {
    const strays = this.#files.filter(
      ({ identity }) => identity.kind !== "key" || !this.keyIds.has(identity.keyId),
    );
    const remove = (one: Given): string =>
      `${named(one)} This page cannot check it with this proof. Remove it for a verdict that leaves it out.`;
    if (strays.length > 0) throw new Stop("wrong", ...strays.map(remove));
  }
}

/** A receipt's document may look like anything, so it is found by its hash. */
async function takeDocument(unused: Unused, hash: Hash): Promise<[Given, Given] | undefined> {
  for (const receipt of unused.all("receipt")) {
    const others = unused.besides(receipt).sort((one, next) => one.file.size - next.file.size);
    for (const other of others) {
      if ((await hash(other.file)) === receipt.identity.sha256) {
        return [unused.take(receipt), unused.take(other)];
      }
    }
  }
  return undefined;
}

function takeTrust(unused: Unused, keys: Of<"key">[], keyId: string): Trust {
  const list = unused.takeOnly("trust list", "list");
  unused.keyIds.add(keyId);
  if (!list) return { keys: [unused.takeKey(keys, keyId, "the signer")] };
  return { list: list.file, root: unused.takeKey(keys, list.identity.keyId, "the list’s signer") };
}

function conclude(
  result: Receipt | Issued | Evidence | Refused,
  proof: Given,
  of = proof,
): Outcome {
  if (!result.verified) {
    return { state: "refused", sentences: [`${name(proof)} is refused: ${result.why}.`] };
  }
  const content = "content" in result ? new Blob([result.content]) : of.file;
  return { state: "holds", proof: result, about: of, content };
}

function keyIdOf({ identity }: Given): string {
  return "keyId" in identity ? identity.keyId : "";
}

async function check(files: Given[], hash: Hash): Promise<Outcome> {
  const unused = new Unused(files);
  const keys = unused.all("key");
  // With evidence, a receipt dates what that proves, and the evidence is no mere document.
  const evidence = unused.takeOnly("proof", "evidence");
  if (evidence) {
    const receipt = unused.takeOnly("receipt", "receipt");
    const trust = takeTrust(unused, keys, keyIdOf(evidence));
    // A receipt can lift a list's revocation, so under a list only a listed server counts.
    const receiptKey =
      receipt && "keys" in trust
        ? unused.takeKey(keys, keyIdOf(receipt), "the receipt’s server")
        : undefined;
    if (receipt) unused.keyIds.add(keyIdOf(receipt));
    unused.ensureNone();
    const options = { receipt: receipt?.file, receiptKey };
    const result = await verifyEvidence(trust, evidence.file, options);
    if (receipt && !result.verified && ["unverifiable", "other_document"].includes(result.reason)) {
      const advice = "Remove it, to check the evidence alone.";
      throw new Stop("wrong", `${name(receipt)} does not date ${name(evidence)}.`, advice);
    }
    return conclude(result, evidence);
  }
  const pair = await takeDocument(unused, hash);
  if (pair?.[1].identity.kind === "document") {
    const advice = `Remove ${name(pair[0])}, to check who issued it.`;
    throw new Stop(
      "wrong",
      `${named(pair[1])} A receipt does not show that it is genuine.`,
      advice,
    );
  }
  const proof = pair?.[0] ?? unused.takeOnly("proof", "receipt", "document");
  if (!proof) {
    const damaged = unused.all("damaged").map(named);
    const wanted = "Add the proof: a receipt, an issued document or an evidence file.";
    if (damaged.length > 0)
      throw new Stop("wrong", ...damaged, "Get a fresh copy from its sender.");
    throw new Stop("waiting", wanted, ...unused.all("secret", "other").map(named));
  }
  const trust = takeTrust(unused, keys, keyIdOf(proof));
  if (proof.identity.kind === "document") {
    unused.ensureNone();
    return conclude(await verifyDocument(trust, proof.file), proof);
  }
  const document = pair?.[1] ?? unused.takeOnly("document", "other");
  if (!document) {
    const wrong = unused.all("secret", "damaged").map(named);
    throw new Stop("waiting", "Add the document that the receipt is for.", ...wrong);
  }
  unused.ensureNone();
  const result = await verifyReceipt(trust, proof.file, { sha256: await hash(document.file) });
  if (!result.verified && result.reason === "other_document") {
    throw new Stop(
      "refused",
      `The receipt is not for ${name(document)}.`,
      "That file was changed, or is another one. Even saving it again can change it.",
    );
  }
  return conclude(result, proof, document);
}

export async function examine(files: Given[], hash: Hash): Promise<Outcome> {
  try {
    return await check(files, hash);
  } catch (error) {
    if (error instanceof Stop) return error.outcome;
    if (!(error instanceof SetupError)) throw error;
    return { state: "refused", sentences: [`These files cannot be trusted: ${error.message}.`] };
  }
}
