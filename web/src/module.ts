// Calls into the WebAssembly module, whose side of this is in crates/sigcast-web.

import { WASM } from "./wasm.js";

/** Text is taken as its UTF-8. */
export type Bytes = Uint8Array | ArrayBuffer | string;

/** A key or a trust list is wrong, or a file is past a limit. This says nothing of any proof. */
export class SetupError extends Error {
  override readonly name = "SetupError";
}

interface Exports {
  memory: WebAssembly.Memory;
  argument(length: number): number;
  absent(): void;
  call(): number;
}

type Argument = Bytes | number | null | undefined;

const encoder = new TextEncoder();
const decoder = new TextDecoder();
let compiled: Promise<WebAssembly.Module> | undefined;

async function compile(): Promise<WebAssembly.Module> {
  const digits = atob(WASM);
  const packed = new Uint8Array(digits.length).map((_, at) => digits.charCodeAt(at));
  const unpacked = new Blob([packed]).stream().pipeThrough(new DecompressionStream("gzip"));
  return WebAssembly.compile(await new Response(unpacked).arrayBuffer());
}

export function bytesOf(given: Bytes): Uint8Array {
  if (typeof given === "string") {
    // The encoder would turn half of a surrogate pair into other text, which may be signed.
    if (/\p{Surrogate}/u.test(given)) throw new TypeError("the text is not valid Unicode");
    return encoder.encode(given);
  }
  if (ArrayBuffer.isView(given)) {
    return new Uint8Array(given.buffer, given.byteOffset, given.byteLength);
  }
  if (given instanceof ArrayBuffer) return new Uint8Array(given);
  throw new TypeError("a Uint8Array, an ArrayBuffer or a string is needed");
}

/** An option that was misspelt or misplaced must not pass for one that was checked. */
export function only<Options extends object>(
  options: Options,
  ...names: (keyof Options)[]
): Options {
  const isObject = Object.prototype.toString.call(options) === "[object Object]";
  if (!isObject || Object.keys(options).some((name) => !names.includes(name as keyof Options))) {
    throw new TypeError(`an object is needed, with nothing but ${names.join(", ")}`);
  }
  return options;
}

/** One instance, with memory of its own, which is collected with it. */
export class Module {
  readonly #exports: Exports;

  private constructor(instance: WebAssembly.Instance) {
    this.#exports = instance.exports as unknown as Exports;
  }

  static async create(): Promise<Module> {
    compiled ??= compile();
    return new Module(await WebAssembly.instantiate(await compiled));
  }

  /** Returns the answer, and the content beside it. */
  call<Answer>(name: string, given: Argument[] = []): [Answer, Uint8Array<ArrayBuffer>] {
    const { memory, argument, absent, call } = this.#exports;
    // A wrong argument must throw before the module has taken any.
    const all = [name, ...given].map((one) =>
      one == null ? null : bytesOf(typeof one === "number" ? String(one) : one),
    );
    for (const bytes of all) {
      if (bytes) {
        const place = argument(bytes.length) >>> 0;
        new Uint8Array(memory.buffer).set(bytes, place);
      } else {
        absent();
      }
    }
    const place = call() >>> 0;
    const lengths = new DataView(memory.buffer, place);
    const json = new Uint8Array(memory.buffer, place + 8, lengths.getUint32(0, true));
    const answer = JSON.parse(decoder.decode(json));
    if (answer?.error) throw new SetupError(answer.error);
    const end = json.byteOffset + json.length;
    return [answer, new Uint8Array(memory.buffer.slice(end, end + lengths.getUint32(4, true)))];
  }
}
