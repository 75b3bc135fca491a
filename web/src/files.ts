// Reads files: whole where they hold a proof, and as a stream where they are a document.

import { type Bytes, bytesOf, Module, only, SetupError } from "./module.js";

/** A `File` is a `Blob`. */
export type Input = Bytes | Blob;
/** A Node stream is an async iterable. */
export type Source = Input | AsyncIterable<Uint8Array>;

export interface HashOptions {
  /** Is told how many bytes have been read. */
  onProgress?: (bytes: number) => void;
  signal?: AbortSignal;
}

/** What a file claims to be. Nothing in it has been verified. */
export type Identity =
  | { kind: "key"; keyId: string; scheme: string }
  /** A list's `keyId` is that of its root key. */
  | { kind: "list" | "evidence" | "document"; keyId: string }
  | { kind: "receipt"; keyId: string; sha256: string }
  | { kind: "secret" }
  | { kind: "damaged"; what: string }
  | { kind: "other"; what?: string };

/** No key, list or proof is larger. */
const MAX_BYTES = 16 << 20;
const CHUNK = 4 << 20;

function sized(input: Input): [Blob | Uint8Array, number] {
  if (input instanceof Blob) return [input, input.size];
  const bytes = bytesOf(input);
  return [bytes, bytes.length];
}

export async function read(input: Input): Promise<Uint8Array> {
  const [file, size] = sized(input);
  if (size > MAX_BYTES) throw new SetupError("a key, a list or a proof has at most 16 MiB");
  return file instanceof Blob ? new Uint8Array(await file.arrayBuffer()) : file;
}

/** Says what a file claims to be. Never trust a key because this has found it among a sender's files. */
export async function identify(input: Input): Promise<Identity> {
  if (sized(input)[1] > MAX_BYTES) return { kind: "other" };
  return (await Module.create()).call<Identity>("identify", [await read(input)])[0];
}

async function* chunksOf(source: Source): AsyncIterable<Bytes> {
  if (source instanceof Blob) {
    const from = (at: number): Promise<ArrayBuffer> => source.slice(at, at + CHUNK).arrayBuffer();
    // The next chunk is read while this one is hashed.
    for (let at = 0, next = from(0); at < source.size; at += CHUNK) {
      const chunk = await next;
      next = from(at + CHUNK);
      next.catch(() => {});
      yield chunk;
    }
  } else if (typeof source === "object" && Symbol.asyncIterator in source) {
    yield* source;
  } else {
    yield source;
  }
}

/** The SHA-256 hash in hexadecimal, of a source of any size, in constant memory. */
export async function sha256(source: Source, options: HashOptions = {}): Promise<string> {
  only(options, "onProgress", "signal");
  // Nothing is awaited before the loop, since a Node stream that fails unheard ends the process.
  const creating = Module.create();
  let done = 0;
  for await (const chunk of chunksOf(source)) {
    const module = await creating;
    const bytes = bytesOf(chunk);
    for (let at = 0; at < bytes.length; at += CHUNK) {
      options.signal?.throwIfAborted();
      module.call("hash", [bytes.subarray(at, at + CHUNK)]);
    }
    done += bytes.length;
    options.onProgress?.(done);
  }
  return (await creating).call<string>("finishHash")[0];
}
