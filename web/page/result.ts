// Shows an outcome. All text goes in as text, and never as markup.

import type { Evidence, Issued, Receipt } from "../src/index.js";
import type { Outcome } from "./examine.js";
import { describe, quoted, short, size, visible, when } from "./text.js";

type Holds = Extract<Outcome, { state: "holds" }>;
type Proof = Receipt | Issued | Evidence;

const SHOWN_TEXT = 20_000;
const SHOWN_BYTES = 256;
const HEADINGS = {
  waiting: "Something is missing",
  wrong: "These files cannot be checked",
  refused: "✗ The proof does not hold",
  holds: "✓ The proof holds",
};

let saved = "";

export function element<Tag extends keyof HTMLElementTagNameMap>(
  tag: Tag,
  ...children: (Node | string)[]
): HTMLElementTagNameMap[Tag] {
  const made = document.createElement(tag);
  made.append(...children);
  return made;
}

function isEvidence(proof: Proof): proof is Evidence {
  return "stream" in proof;
}

function keyId(id: string): Node {
  return element("code", element("strong", short(id)), " ", element("small", id.slice(16)));
}

function summary({ proof, about }: Holds): string {
  const [key, time] = [`The holder of key ${short(proof.keyId)}`, when(proof.signedAt)];
  if (isEvidence(proof)) {
    const stream = proof.stream ? `the stream ${quoted(proof.stream)}` : "a stream without a name";
    return proof.kind === "line"
      ? `${key} signed the text below as line ${proof.line} of the log ${quoted(proof.stream)}.`
      : `${key} signed the content below as number ${proof.sequence} in ${stream}, counting from 0.`;
  }
  return proof.kind === "document"
    ? `${key} issued the document below on ${time}.`
    : `${key} confirms that ${quoted(about.file.name)} existed, exactly as it is now, on ${time}.`;
}

function facts(proof: Proof): Node {
  const rows: [string, Node | string][] = [["Signed by key", keyId(proof.keyId)]];
  if ("replica" in proof && proof.replica) rows.push(["Through its server", quoted(proof.replica)]);
  if (proof.list) {
    rows.push(["Vouched for by key", keyId(proof.list.rootId)]);
    rows.push([
      "In its trust list",
      `number ${proof.list.serial}, which ends on ${when(proof.list.endsAt)}`,
    ]);
  }
  rows.push(["Signed on", `${when(proof.signedAt)}, by the signer’s clock`]);
  if (isEvidence(proof) && proof.receipt) {
    rows.push(["Existed by", when(proof.receipt.signedAt)]);
    rows.push(["According to key", keyId(proof.receipt.keyId)]);
  }
  return element(
    "dl",
    ...rows.flatMap(([term, fact]) => [element("dt", term), element("dd", fact)]),
  );
}

/** What the reader must still do, and what is unusual about this proof. */
function cautions({ proof, about }: Holds): string[] {
  const anchor = short(proof.list?.rootId ?? proof.keyId);
  const all = [
    `Anyone can make a key. Compare ${anchor} with the id that the key’s owner has published or told you. If much is at stake, compare all 64 digits.`,
  ];
  if (proof.kind === "receipt" && about.identity.kind !== "other") {
    const file = `${quoted(about.file.name)}, which looks like ${describe(about.identity)}`;
    all.push(
      `The receipt is only for ${file}. Nothing that this or any other file says was checked.`,
    );
  }
  if (proof.list && proof.list.endsAt < new Date()) {
    all.push(
      `The trust list ended on ${when(proof.list.endsAt)}. A later one may revoke this key.`,
    );
  }
  if (!isEvidence(proof)) return all;
  if (proof.receipt && !proof.list) {
    all.push(`The date rests on key ${short(proof.receipt.keyId)}, so compare that id too.`);
  }
  if (proof.receipt?.timely === false) all.push("The receipt does not bear out the signer’s date.");
  if (proof.receipt?.theftDeclaredAt) {
    const declared = when(proof.receipt.theftDeclaredAt);
    all.push(`The key was declared stolen on ${declared}. The receipt is from before that.`);
  }
  if (proof.kind === "line" && proof.late) {
    all.push("This line was signed late, since the signer was not running when it was written.");
  }
  if (proof.kind === "packet" && proof.nodeBytes < 32) {
    all.push(
      "The signer chose short hashes, so it could have prepared two contents for this number.",
    );
  }
  return all;
}

function limits(proof: Proof): string[] {
  const theft = proof.list
    ? "That the key was not stolen, beyond what this edition of the trust list says."
    : "That the key was not stolen or withdrawn. Its owner can tell you.";
  const clock = "That the signer’s clock was right.";
  if (proof.kind === "receipt") {
    const author =
      "Who wrote the document, or that it is true. Anyone can get a receipt for any file.";
    return [author, "That the server read or accepted the document.", clock, theft];
  }
  const truth = "That the content is true. It proves only that the key’s holder signed it.";
  if (!isEvidence(proof)) return [truth, "That no later document replaces this one.", clock, theft];
  const rest = `What else was ${proof.kind === "line" ? "in the log" : "sent"}, or who read it.`;
  return [truth, rest, ...(proof.receipt?.timely ? [] : [clock]), theft];
}

async function preview(content: Blob): Promise<Node[]> {
  const start = new Uint8Array(await content.slice(0, SHOWN_TEXT).arrayBuffer());
  const shown = (bytes: number): string =>
    bytes < content.size ? `These are the first ${size(bytes)} of ${size(content.size)}.` : "";
  const decoder = new TextDecoder("utf-8", { fatal: true });
  const parts = (text: string, note: string): Node[] => [
    Object.assign(element("pre", text), { tabIndex: 0 }),
    element("p", note),
  ];
  try {
    const text = decoder.decode(start, { stream: start.length < content.size });
    if (!text.includes("\0")) {
      return parts(
        visible(text, true),
        shown(start.length) || `That is all ${size(content.size)}.`,
      );
    }
  } catch {
    // What is not text is shown as numbers.
  }
  const digits = [...start.slice(0, SHOWN_BYTES)].map((byte) => byte.toString(16).padStart(2, "0"));
  return parts(digits.join(" "), `It is not plain text. ${shown(SHOWN_BYTES)}`);
}

function saveLink({ proof, content }: Holds): Node[] {
  if (proof.kind === "receipt") return [];
  URL.revokeObjectURL(saved);
  saved = URL.createObjectURL(new Blob([content], { type: "application/octet-stream" }));
  const link = Object.assign(element("a", "Save the content"), {
    href: saved,
    download: "content",
  });
  return [element("p", link)];
}

export async function render(outcome: Outcome): Promise<Node[]> {
  const heading = element("h2", HEADINGS[outcome.state]);
  const list = (items: string[]): Node => element("ul", ...items.map((it) => element("li", it)));
  if (outcome.state !== "holds") {
    return [heading, ...outcome.sentences.map((sentence) => element("p", sentence))];
  }
  return [
    heading,
    element("p", summary(outcome)),
    facts(outcome.proof),
    element("h3", "Before you rely on it"),
    list(cautions(outcome)),
    element("h3", "The content"),
    ...(await preview(outcome.content)),
    ...saveLink(outcome),
    element("h3", "What this does not prove"),
    list(limits(outcome.proof)),
  ];
}
