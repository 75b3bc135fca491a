// Keeps the list of files, and examines it afresh at each change.

import { type Identity, identify, sha256 } from "../src/index.js";
import { examine, type Outcome } from "./examine.js";
import { element, render } from "./result.js";
import { describe, quoted, visible } from "./text.js";

const MAX_FILES = 20;

const chooser = document.getElementById("chooser") as HTMLInputElement;
const listing = document.getElementById("files") as HTMLElement;
const result = document.getElementById("result") as HTMLElement;
const restart = document.getElementById("restart") as HTMLButtonElement;

const identities = new WeakMap<File, Identity>();
const hashes = new WeakMap<File, string>();
let files: File[] = [];
let running = new AbortController();

/** A browser refuses to read a file that has changed since it was chosen. */
async function unreadable(): Promise<File[]> {
  const tries = await Promise.allSettled(files.map((file) => file.slice(0, 1).arrayBuffer()));
  return files.filter((_, at) => tries[at]?.status === "rejected");
}

function showFiles(): void {
  const focused = [...listing.querySelectorAll("button")].indexOf(
    document.activeElement as HTMLButtonElement,
  );
  const row = (file: File): Node => {
    const remove = element("button", "Remove");
    remove.setAttribute("aria-label", `Remove ${visible(file.name)}`);
    remove.onclick = () => change(files.filter((other) => other !== file));
    const identity = identities.get(file);
    const about = element("small", identity ? describe(identity) : "");
    return element("li", element("span", element("bdi", visible(file.name)), about), remove);
  };
  listing.replaceChildren(...files.map(row));
  restart.hidden = files.length === 0;
  if (focused >= 0) (listing.querySelectorAll("button")[focused] ?? chooser).focus();
}

async function hash(file: File, signal: AbortSignal): Promise<string> {
  const known = hashes.get(file);
  if (known) return known;
  signal.throwIfAborted();
  const progress = Object.assign(element("progress"), { max: file.size, value: 0 });
  result.replaceChildren(element("label", `Reading ${quoted(file.name)}`, progress));
  const onProgress = (bytes: number): void => {
    progress.value = bytes;
  };
  const digest = await sha256(file, { signal, onProgress });
  hashes.set(file, digest);
  return digest;
}

async function outcomeOf(chosen: File[], signal: AbortSignal): Promise<Outcome> {
  const wrong = (...sentences: string[]): Outcome => ({ state: "wrong", sentences });
  if (chosen.length > MAX_FILES) return wrong(`This page takes at most ${MAX_FILES} files.`);
  const why = "is a folder, or has changed or gone since you added it. Remove it, or add it again.";
  const changed = await unreadable();
  signal.throwIfAborted();
  const isAddedAgain = (old: File): boolean =>
    chosen.some((file) => file.name === old.name && !changed.includes(file));
  const lost = changed.filter((file) => !isAddedAgain(file));
  files = chosen.filter((file) => !changed.includes(file) || lost.includes(file));
  if (lost.length > 0) return wrong(...lost.map((file) => `${quoted(file.name)} ${why}`));
  const given = [];
  for (const file of files) {
    const identity = identities.get(file) ?? (await identify(file));
    identities.set(file, identity);
    given.push({ file, identity });
  }
  showFiles();
  return examine(given, (file) => hash(file, signal));
}

async function change(chosen: File[]): Promise<void> {
  running.abort();
  running = new AbortController();
  const { signal } = running;
  files = chosen;
  showFiles();
  result.replaceChildren();
  result.className = files.length > 0 ? "working" : "";
  if (files.length === 0) return;
  const show = async (outcome: Outcome): Promise<void> => {
    signal.throwIfAborted();
    const shown = await render(outcome);
    signal.throwIfAborted();
    result.replaceChildren(...shown);
    result.className = outcome.state;
  };
  try {
    await show(await outcomeOf(chosen, signal));
  } catch (error) {
    const sentences = [`The files could not be read. Add them again. (${visible(String(error))})`];
    if (!signal.aborted) await show({ state: "wrong", sentences });
  }
}

/** A file takes the place of an earlier one of its name, but a sender's key or list pushes out none. */
function add(added: FileList | null | undefined): void {
  const fresh = [...(added ?? [])];
  const stays = (file: File): boolean =>
    !fresh.some(({ name }) => name === file.name) ||
    ["key", "list", undefined].includes(identities.get(file)?.kind);
  if (fresh.length > 0) change([...files.filter(stays), ...fresh]);
}

chooser.onchange = () => {
  add(chooser.files);
  chooser.value = "";
};
restart.onclick = () => {
  change([]);
  chooser.focus();
};
window.ondragover = (event) => event.preventDefault();
window.ondrop = (event) => {
  event.preventDefault();
  add(event.dataTransfer?.files);
};
// No event tells of a file that was edited on disk.
setInterval(async () => {
  const hasVerdict = (): boolean => ["holds", "refused"].includes(result.className);
  if (hasVerdict() && (await unreadable()).length > 0 && hasVerdict()) change(files);
}, 500);
