// Wires the controls to the views.

import { decodeProfile } from "./data.js";
import { fill, find, make, swatch } from "./dom.js";
import { FlameGraph } from "./flame.js";
import { FunctionTables } from "./functions.js";
import { HeatMap } from "./heatmap.js";
import { Looks, shareText, timeText } from "./looks.js";
import { calleeTree, callerTree } from "./trees.js";
import { sumBySlice, sumMatches, weigh } from "./weights.js";
/** @import { Profile } from "./data.js" */

const MOST_THREAD_CHOICES = 500;

/**
 * Fills the thread menu with each process and its threads, the heaviest first.
 * @param {HTMLSelectElement} menu
 * @param {Profile} profile
 * @returns {number[][]} The threads of each choice.
 */
function listThreads(menu, { threads, samples }) {
  const weights = new Float64Array(threads.length);
  samples.thread.forEach((thread, i) => (weights[thread] += samples.weight[i]));
  /** @param {number[]} group */
  const weightOf = (group) => group.reduce((sum, thread) => sum + weights[thread], 0);
  const all = [...threads.keys()];
  const whole = weightOf(all);
  const busy = all.filter((thread) => weights[thread] > 0).sort((a, b) => weights[b] - weights[a]);
  const processes = [...Map.groupBy(busy, (thread) => threads[thread][0] || -thread).values()];

  const choices = [all];
  menu.add(new Option(`All ${busy.length.toLocaleString("en")} threads`));
  /** @type {(label: string, group: number[]) => void} */
  const offer = (label, group) => {
    if (choices.length >= MOST_THREAD_CHOICES) return;
    choices.push(group);
    menu.add(new Option(`${label} · ${shareText(weightOf(group), whole)}`));
  };
  for (const process of processes.sort((a, b) => weightOf(b) - weightOf(a))) {
    const [pid, , name] = threads[process.find((t) => threads[t][0] === threads[t][1]) ?? process[0]];
    const isGroup = process.length > 1 && processes.length > 1;
    if (isGroup) offer(`${name} (process ${pid})`, process);
    for (const thread of process) {
      const [, tid, name] = threads[thread];
      offer(`${isGroup ? "\u2003" : ""}${name || "unnamed"}${tid ? ` (${tid})` : ""}`, [thread]);
    }
  }
  menu.hidden = busy.length < 2;
  return choices;
}

/**
 * By frame, whether its name holds the query as text or as a regular expression.
 * @param {Profile} profile
 * @param {string} query Capitals in it make case matter.
 */
function search({ frames }, query) {
  const flags = query === query.toLowerCase() ? "i" : "";
  const patterns = [new RegExp(query.replace(/[^\w\s]/g, "\\$&"), flags)];
  try {
    patterns.push(new RegExp(query, flags));
  } catch {
    // It is only text, then.
  }
  return frames.map(([name], frame) => frame > 0 && patterns.some((pattern) => pattern.test(name)));
}

/** @param {Profile} profile */
function startPage(profile) {
  const searchBox = find("search", HTMLInputElement);
  const threadMenu = find("threads", HTMLSelectElement);
  const sideMenu = find("side", HTMLSelectElement);
  const invertButton = find("invert", HTMLButtonElement);
  const threadChoices = listThreads(threadMenu, profile);
  let threads = profile.threads.map(() => true);
  let weights = weigh(profile, { threads, range: null, baseline: false });

  const looks = new Looks(profile);
  const flame = new FlameGraph(looks, calleeTree(profile, weights), select);
  const tables = new FunctionTables(looks, select);
  const heat = new HeatMap(looks, reweigh);

  /** @param {number} frame */
  function select(frame) {
    flame.selected = tables.selected = frame;
    flame.draw();
    tables.draw();
  }

  function showTree() {
    flame.show((invertButton.ariaPressed === "true" ? callerTree : calleeTree)(profile, weights));
  }

  function showMatches() {
    const found = flame.matches && sumMatches(profile, weights.shown, flame.matches);
    fill("matched", found === null ? "" : `${shareText(found, weights.shown.total[0])} matched`);
  }

  function showWeights() {
    const facts = [looks.amount(weights.shown.total[0])];
    if (profile.duration && !heat.range) facts[0] += ` in ${timeText(profile.duration)}`;
    if (profile.start) facts.push(new Date(profile.start / 1e6).toLocaleString());
    fill("summary", facts.join(" · "));
    showTree();
    showMatches();
    tables.show(weights);
  }

  function reweigh() {
    looks.baseline = sideMenu.value === "before";
    weights = weigh(profile, { threads, range: heat.range, baseline: looks.baseline });
    showWeights();
  }

  searchBox.addEventListener("input", () => {
    flame.matches = tables.matches = searchBox.value ? search(profile, searchBox.value) : null;
    showMatches();
    select(-1);
  });
  threadMenu.addEventListener("change", () => {
    const chosen = new Set(threadChoices[threadMenu.selectedIndex]);
    threads = threads.map((_, thread) => chosen.has(thread));
    heat.show(sumBySlice(profile, threads));
    reweigh();
  });
  sideMenu.addEventListener("change", reweigh);
  invertButton.addEventListener("click", () => {
    invertButton.ariaPressed = String(invertButton.ariaPressed !== "true");
    flame.zoom = [];
    flame.scroller.scrollTop = 0;
    showTree();
  });
  addEventListener("keydown", (event) => {
    if (event.target === searchBox) return;
    if (event.key === "Escape") flame.zoomTo([]);
    if (event.key === "/") {
      event.preventDefault();
      searchBox.select();
    }
  });

  document.title = profile.title || "Profile";
  sideMenu.hidden = !profile.differential;
  fill("title", document.title);
  fill("legend", ...looks.legend().map(([colour, name]) => make("span", "", swatch(colour), name)));
  heat.show(sumBySlice(profile, threads));
  showWeights();
}

decodeProfile(find("profile", HTMLScriptElement).text)
  .then(startPage)
  .catch((error) => fill("summary", `This page is damaged, or the browser is too old for it: ${error}`));
