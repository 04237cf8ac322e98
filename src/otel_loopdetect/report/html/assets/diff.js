// The table below takes memory and time by the product of the two lengths.
const MAX_DIFF_CELLS = 4_000_000;

// Two texts as lists of [text, differs].
function differences(before, after) {
  const split = (text) => text.match(/[\p{L}\p{M}\p{N}_]+|\s+|[^]/gu) ?? [];
  const a = split(before);
  const b = split(after);
  const [keptA, keptB] = commonWords(a, b);
  return [stretches(a, keptA), stretches(b, keptB)];
}

// Which words of each side are in their longest common subsequence.
function commonWords(a, b) {
  const keptA = a.map(() => false);
  const keptB = b.map(() => false);
  let start = 0;
  let endA = a.length;
  let endB = b.length;
  for (; start < endA && start < endB && a[start] === b[start]; start++) {
    keptA[start] = keptB[start] = true;
  }
  while (endA > start && endB > start && a[endA - 1] === b[endB - 1]) {
    keptA[--endA] = keptB[--endB] = true;
  }
  // White space would match anywhere, and pull the words out of line.
  const wordsOf = (side, end) => [...side.keys()].slice(start, end).filter((n) => side[n].trim());
  const rows = wordsOf(a, endA);
  const columns = wordsOf(b, endB);
  const width = columns.length + 1;
  if (rows.length * width > MAX_DIFF_CELLS) {
    const [inA, inB] = [new Set(a), new Set(b)];
    for (const n of rows) keptA[n] = inB.has(a[n]);
    for (const n of columns) keptB[n] = inA.has(b[n]);
    return [keptA, keptB];
  }
  const longest = new Uint16Array((rows.length + 1) * width);
  for (let i = rows.length - 1; i >= 0; i--) {
    for (let j = columns.length - 1; j >= 0; j--) {
      const at = i * width + j;
      longest[at] =
        a[rows[i]] === b[columns[j]]
          ? longest[at + width + 1] + 1
          : Math.max(longest[at + width], longest[at + 1]);
    }
  }
  for (let i = 0, j = 0; i < rows.length && j < columns.length;) {
    if (a[rows[i]] === b[columns[j]]) keptA[rows[i++]] = keptB[columns[j++]] = true;
    else if (longest[(i + 1) * width + j] >= longest[i * width + j + 1]) i++;
    else j++;
  }
  return [keptA, keptB];
}

function stretches(words, kept) {
  const parts = [];
  words.forEach((word, n) => {
    // A space is marked only inside a marked phrase.
    const joins = !word.includes("\n") && kept[n - 1] === false && kept[n + 1] === false;
    const differs = word.trim() ? !kept[n] : joins;
    if (parts.length && parts.at(-1)[1] === differs) parts.at(-1)[0] += word;
    else parts.push([word, differs]);
  });
  return parts;
}
