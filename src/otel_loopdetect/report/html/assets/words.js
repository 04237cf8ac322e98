const OUTCOMES = {
  news: "Something new",
  change: "Neutral",
  stale: "Nothing new",
  unknown: "Not captured",
};

function number(value) {
  return value.toLocaleString("en-US");
}

function counted(count, noun) {
  return `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
}

function duration(milliseconds) {
  const seconds = milliseconds / 1000;
  if (seconds < 1) return `${milliseconds} ms`;
  if (seconds < 100) return `${+seconds.toFixed(1)} s`;
  if (seconds < 6000) return `${+(seconds / 60).toFixed(1)} min`;
  return `${number(+(seconds / 3600).toFixed(1))} h`;
}

function dotted(...parts) {
  return parts.filter(Boolean).join(" · ");
}

function agentName(name) {
  return name || "agent";
}

function kindName(finding) {
  return finding.kind.replace("_", " ");
}

function wasteOf({ wastedSteps, wastedTokens }) {
  const steps = counted(wastedSteps, "step");
  return wastedTokens === null ? steps : `${steps}, ${counted(wastedTokens, "token")}`;
}

function stepTitle(step) {
  if (step.kind === "call") return step.name;
  return step.kind === "handoff" ? `handoff to ${agentName(step.name)}` : "message";
}

function traceTitle(trace) {
  const firstFew = (names) => [...new Set(names.filter(Boolean))].slice(0, 4).join(", ");
  return trace.request || firstFew(trace.lanes) || firstFew(stepsOf(trace).map(stepTitle));
}

// The class that colours a step: its finding's severity, or else what came of it.
function toneOf(trace, step) {
  return step.finding === null ? step.outcome : trace.findings[step.finding].severity;
}

function badge(tone, text) {
  return html("span", { class: `badge ${tone}` }, text);
}
