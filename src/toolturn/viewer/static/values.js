// Showing a value: all of it can be read and copied.

const TOKEN = /"[^"\\]*(?:\\.[^"\\]*)*"|[{[][}\]]?|[}\],:]|[^\s"{}[\],:]+/g;
const FOLDED_STRING = 2000;
const FOLDED_TEXT = 20000;
const MOST_COLOURED = 4000;

// JSON text as indented lines, each with its place in the text. It is not parsed, so every
// digit and repeated key stays.
function jsonLines(text) {
  const lines = [];
  let depth = 0;
  let line = null;
  for (const { 0: token, index } of text.matchAll(TOKEN)) {
    if (token === "}" || token === "]") {
      depth = Math.max(depth - 1, 0);
      line = null;
    }
    if (!line) {
      line = { indent: Math.min(depth, 40), tokens: [], start: index };
      lines.push(line);
    }
    line.tokens.push(token);
    if (token !== ",") line.end = index + token.length;
    if (token === "{" || token === "[") depth += 1;
    if (token === "{" || token === "[" || token === ",") line = null;
  }
  return lines;
}

// A JSON string for reading: escaped letters are decoded, also in JSON that is inside the string.
function readable(token) {
  if (token[0] !== '"') return token === ":" ? ": " : token;
  const escapes = /^"[[{]+\\"/.test(token) ? /\\{1,2}u([0-9a-f]{4})|\\./gi : /\\u([0-9a-f]{4})|\\./gi;
  return token.replace(escapes, (escape, digits) => {
    if (escape === "\\n") return "↵\n";
    const code = parseInt(digits, 16);
    return code >= 0xa0 ? String.fromCharCode(code) : escape;
  });
}

function foldedText(text, longest) {
  if (text.length <= longest) return text;
  const unfold = () => {
    fill(node, el("span", text));
    node.focus({ preventScroll: true });
  };
  const node = el("span", { tabindex: -1 }, `${text.slice(0, longest)}… `,
    el("button.quiet", { onclick: unfold }, `Show all ${count(text.length)} characters`));
  return node;
}

function jsonNodes(lines, longest = FOLDED_STRING) {
  if (lines.length > MOST_COLOURED) {
    const text = lines.map((line) => `${"  ".repeat(line.indent)}${line.tokens.map(readable).join("")}\n`).join("");
    return foldedText(text, longest * 100);
  }
  return lines.map(({ indent, tokens }) => {
    const shown = tokens.map((token, place) => {
      if (/^[{}[\],:]/.test(token)) return readable(token);
      const kind = tokens[place + 1] === ":" ? "key" : token[0] === '"' ? "string" : "literal";
      return el(`span.${kind}`, foldedText(readable(token), longest));
    });
    return el("div", { style: { paddingLeft: `${2 * indent + 2}ch` } }, shown);
  });
}

function isJson(text) {
  try {
    JSON.parse(text);
    return true;
  } catch {
    return false;
  }
}

function copyButton(text, what) {
  async function copy() {
    button.textContent = await navigator.clipboard.writeText(text).then(() => "Copied", () => "Not copied");
    setTimeout(() => { button.textContent = "Copy"; }, 1500);
  }
  const button = el("button.quiet.copy", { onclick: copy, "aria-label": `Copy ${what}` }, "Copy");
  return button;
}

// `whole` folds nothing, for a value that somebody is to approve.
function valueView(label, text, { json = isJson(text), whole = false } = {}) {
  const content = json
    ? el("div.code", jsonNodes(jsonLines(text), whole ? Infinity : FOLDED_STRING))
    : el("div.prose", foldedText(text, whole ? Infinity : FOLDED_TEXT));
  return el("div.value", el("h4", el("span", label), copyButton(text, label)), content);
}

// JSON text on one line.
const inline = (text) => text.slice(0, 400).replace(TOKEN, readable).replace(/\s+/g, " ");
