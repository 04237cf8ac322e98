// Strings become text nodes here, and nowhere in the page are they parsed as markup.

function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name, value);
    else if (value !== null && value !== false) node.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity)) {
    if (child !== null && child !== false && child !== "") node.append(child);
  }
  return node;
}

function html(tag, attributes = {}, ...children) {
  return filled(document.createElement(tag), attributes, children);
}

function svg(tag, attributes = {}, ...children) {
  return filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

function refill(node, ...children) {
  node.replaceChildren();
  return filled(node, {}, children);
}

function card(id, title, caption, ...children) {
  return html(
    "section",
    { id, class: "card", "aria-label": title },
    html("header", {}, html("h3", {}, title), caption && html("p", { class: "muted" }, caption)),
    children,
  );
}

// Charts are drawn in real pixels, so that their text stays readable in a narrow window.
function drawToFit(node, draw) {
  let drawn = 0;
  const fit = () => {
    const width = node.clientWidth;
    if (width && width !== drawn) draw((drawn = width));
  };
  queueMicrotask(fit); // once it is in the page, and before it is first painted
  // Drawing changes the height, which an observer must not do in its own callback.
  new ResizeObserver(() => requestAnimationFrame(fit)).observe(node);
  return node;
}

const ruler = document.createElement("canvas").getContext("2d");
const FONT_FAMILY = getComputedStyle(document.body).fontFamily;
const SMALL_FONT = `11px ${FONT_FAMILY}`;
const LABEL_FONT = `600 12.5px ${FONT_FAMILY}`;

function widthOf(text, font) {
  ruler.font = font;
  return ruler.measureText(text).width;
}

// SVG has no text-overflow.
function fitted(text, width, font) {
  const characters = [...text];
  let shown = text;
  while (characters.length > 1 && widthOf(shown, font) > width) {
    characters.pop();
    shown = `${characters.join("")}…`;
  }
  return shown;
}

function clamp(value, low, high) {
  return Math.max(low, Math.min(high, value));
}

function circlePath(x, y, r) {
  return `M${x - r} ${y}a${r} ${r} 0 1 0 ${2 * r} 0a${r} ${r} 0 1 0 ${-2 * r} 0`;
}

// One path for each class, so that ten thousand steps are still a handful of elements.
function pathsByClass(shapes) {
  const paths = new Map();
  for (const [name, shape] of shapes) paths.set(name, (paths.get(name) ?? "") + shape);
  return [...paths].map(([name, d]) => svg("path", { class: name, d }));
}
