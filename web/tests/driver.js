// Makes the calls that the tests list on standard input, with the package as npm has installed it.
// Bytes travel as {"hex": ...}, and a file that is to be streamed as {"stream": PATH}.

import { createReadStream, readFileSync } from "node:fs";
import * as sigcast from "sigcast";

const calls = JSON.parse(readFileSync(0, "utf8"), (_, value) =>
  value?.hex === undefined ? value : Buffer.from(value.hex, "hex"),
);
const opened = (one) => (one?.stream?.startsWith("/") ? createReadStream(one.stream) : one);

const steps = {
  ...sigcast,
  async messages(trust, options, ...batches) {
    const verifier = await sigcast.MessageVerifier.create(trust, options);
    const answers = [];
    for (const batch of batches) {
      answers.push(Array.isArray(batch) ? verifier.verify(batch) : await verifier.setTrust(batch));
    }
    return answers;
  },
};

const answers = [];
for (const [name, ...given] of calls) {
  answers.push(await steps[name](...given.map(opened)).catch((error) => ({ thrown: `${error}` })));
}
const plain = (_, value) => {
  if (value instanceof Uint8Array) return Buffer.from(value).toString("hex");
  return typeof value === "bigint" ? String(value) : value;
};
console.log(JSON.stringify(answers, plain));
