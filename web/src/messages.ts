// Verifies the proofs of brokers' messages.

import { type Bytes, bytesOf, Module, only } from "./module.js";
import { date, type Edition, readTrust, setTrust, type Trust } from "./trust.js";

export interface Message {
  topic: string;
  /** `null` is a tombstone, which is not an empty payload. */
  payload: Bytes | null;
  /** The value of the header `Sigcast-Proof`, as bytes or as base64. */
  proof: Bytes | null | undefined;
  /** Kafka's record key. */
  key?: Bytes | null;
  /** The headers that the signer has covered, and no others. */
  headers?: [name: string, value: Bytes][];
}

/** Act only where `verified` is true. */
export type Verdict =
  /** `id` is the same for every copy of a message, and different for all others. */
  | { verified: true; id: string; keyId: string; signedAt: Date }
  | { verified: false; reason: string };

export interface MessageOptions {
  /** Refuses a message that is dated further from now than this many milliseconds. */
  maxAge?: number;
  /** Refuses a message that this verifier has passed before, as `duplicate`. */
  markRepeats?: boolean;
  /** For an archive, whose messages still verify under a trust list that has ended. */
  recorded?: boolean;
}

type Row = [outcome: string, id: string, keyId: string, signedAt: number];

/** Keep one between calls, since it remembers the signatures that it has checked. */
export class MessageVerifier {
  readonly #module: Module;
  readonly #options: MessageOptions;

  private constructor(module: Module, options: MessageOptions) {
    this.#module = module;
    this.#options = options;
  }

  static async create(trust: Trust, options: MessageOptions = {}): Promise<MessageVerifier> {
    const { maxAge = 0 } = only(options, "maxAge", "markRepeats", "recorded");
    if (!Number.isSafeInteger(maxAge) || maxAge < 0) {
      throw new TypeError("maxAge is a whole number of milliseconds");
    }
    const verifier = new MessageVerifier(await Module.create(), { ...options });
    await verifier.setTrust(trust);
    return verifier;
  }

  /** Trusts these from now on. A list that is older than the last changes nothing. */
  async setTrust(trust: Trust): Promise<Edition | null> {
    // Nothing is awaited between the two calls, so no other list can come between them.
    const list = setTrust(this.#module, await readTrust(trust));
    const { maxAge, markRepeats, recorded } = this.#options;
    this.#module.call("startMessages", [maxAge, markRepeats ? 1 : null, recorded ? 1 : null]);
    return list;
  }

  /** One verdict for each message, in order. */
  verify(messages: Message[], now: Date = new Date()): Verdict[] {
    const parts = [...messages].flatMap(({ topic, payload, key, proof, headers = [] }) => {
      if (typeof topic !== "string" || payload === undefined || typeof payload === "number") {
        throw new TypeError("a message needs a topic and a payload");
      }
      // Exactly two for each header, or the next message's parts would be taken for this one's.
      const pairs = [...headers].map(([name, value]) => [bytesOf(name), bytesOf(value)]);
      return [topic, payload, key, proof, pairs.length, ...pairs.flat()];
    });
    const [rows] = this.#module.call<Row[]>("messages", [now.getTime(), ...parts]);
    return rows.map(([reason, id, keyId, signedAt]) =>
      reason === "delivered"
        ? { verified: true, id, keyId, signedAt: date(signedAt) }
        : { verified: false, reason },
    );
  }
}
