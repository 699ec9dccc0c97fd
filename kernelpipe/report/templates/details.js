// The address #row=DEVICE,PROBLEM,VARIANT opens a dialog. Each is a place in its list, or -1 for none.
const dialog = document.querySelector("dialog");
let details;

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function loadDetails() {
  return details ??= new Promise((resolve, reject) => {
    window.unpackDetails = (packed) => {
      const bytes = Uint8Array.from(atob(packed), (character) => character.charCodeAt(0));
      resolve(new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json());
    };
    document.head.append(element("script", { src: "details.js", onerror: reject }));
  });
}

function duration(seconds) {
  if (seconds === null) return "";
  const [scale, unit] = seconds >= 1 ? [1, "s"] : seconds >= 1e-3 ? [1e3, "ms"] : [1e6, "µs"];
  return `${Number((seconds * scale).toPrecision(4))} ${unit}`;
}

function runFacts(device, at) {
  const { runs, texts, problems } = device;
  const [work, unit] = problems[runs.problem[at]].work;
  const seconds = runs.seconds[at];
  return {
    Verdict: [texts[runs.verdict[at]], texts[runs.reason[at]]].filter(Boolean).join(": "),
    Status: texts[runs.status[at]],
    Flag: texts[runs.flag[at]],
    Time: duration(seconds) + (seconds && runs.final[at] ? ", interleaved with its rivals" : ""),
    "95% CI": runs.low[at] !== runs.high[at] && `${duration(runs.low[at])} to ${duration(runs.high[at])}`,
    Rate: seconds && `${Number((work / seconds / 1e9).toPrecision(4))} G${unit}/s`,
    Error: runs.error[at] !== null && `${runs.error[at]} of the bound`,
    Reference: texts[runs.reference[at]],
    Log: texts[runs.log[at]],
  };
}

function runTable(place, device, chosen, byVariant) {
  const { runs, texts } = device;
  const time = (at) => runs.seconds[at] ?? Number.MAX_VALUE;
  const rows = chosen.sort((a, b) => time(a) - time(b)).map((at) => {
    const name = byVariant ? device.variants[runs.variant[at]].id : device.problems[runs.problem[at]].id;
    const href = `#row=${place},${runs.problem[at]},${runs.variant[at]}`;
    const seconds = element("td", {}, duration(runs.seconds[at]));
    if (runs.seconds[at] !== null) seconds.dataset.v = runs.seconds[at];
    const [status, verdict] = [texts[runs.status[at]], texts[runs.verdict[at]]];
    const outcome = element("td", { className: verdict === "fail" ? "bad" : "" }, status === "ok" ? verdict : status);
    return element("tr", {}, element("td", {}, element("a", { href }, name)), seconds, outcome);
  });
  const heads = [byVariant ? "Variant" : "Problem", "Time", "Verdict"].map((name) =>
    element("th", { className: name === "Time" ? "number" : "" }, element("button", {}, name)));
  const box = element("div", { className: "table" },
    element("div", { className: "tools" },
      element("input", { type: "search", placeholder: "Filter", ariaLabel: "Filter the rows" }),
      element("output", {}),
      element("button", {}, "Show all")),
    element("div", { className: "scroll" },
      element("table", {}, element("thead", {}, element("tr", {}, ...heads)), element("tbody", {}, ...rows))));
  box.dataset.first = 25;
  enliven(box);
  return box;
}

function describe({ devices, lines }, place, p, v) {
  const device = devices[place];
  const [problem, variant, runs] = [device.problems[p], device.variants[v], device.runs];
  const all = Array.from(runs.problem.keys());
  const related = all.filter((at) => (problem ? runs.problem[at] === p : runs.variant[at] === v));
  const run = problem && related.find((at) => runs.variant[at] === v);
  const facts = {
    Device: device.name,
    Problem: problem?.id,
    Name: problem?.name !== problem?.id && problem.name,
    ...(run === undefined ? {} : runFacts(device, run)),
    Parameters: variant?.parameters,
    "Error factor": variant?.errorFactor > 1 && String(variant.errorFactor),
    Build: variant?.build,
    "Left out": variant?.rejected,
  };
  const listing = (title, id, places) =>
    [element("h3", {}, title), element("pre", { id }, places.map((at) => lines[at]).join("\n") || "(empty)")];
  return [
    element("h2", {}, (variant ?? problem).id),
    element("dl", {}, ...Object.entries(facts).filter(([, value]) => value)
      .flatMap(([name, value]) => [element("dt", {}, name), element("dd", {}, value)])),
    ...(variant?.build ? listing("Build log", "build-log", variant.log) : []),
    ...(variant?.source.length ? listing("Generated source", "source", variant.source) : []),
    element("h3", {}, problem ? "Every run of this problem" : "Every run of this variant"),
    runTable(place, device, related, Boolean(problem)),
  ];
}

async function follow() {
  const found = location.hash.match(/^#row=(\d+),(-?\d+),(-?\d+)$/);
  if (!found) return dialog.close();
  const content = await loadDetails().then((data) => describe(data, ...found.slice(1).map(Number)))
    .catch(() => [element("p", {}, "This row is not in details.js, which must lie beside this page.")]);
  document.getElementById("details").replaceChildren(...content);
  if (!dialog.open) dialog.showModal();
  dialog.scrollTop = 0;
}

dialog.addEventListener("close", () => { if (location.hash.startsWith("#row=")) location.replace("#row"); });
addEventListener("hashchange", follow);
follow();
