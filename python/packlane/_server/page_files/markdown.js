// The little of Markdown that the page shows. A model's text only ever becomes text nodes.

export function element(tag, ...children) {
  const node = document.createElement(tag);
  node.append(...children);
  return node;
}

function withEmphasis(text) {
  return text.split(/(`[^`\n]+`|\*\*[^*\n]+\*\*)/).map((part, place) => {
    if (place % 2 === 0) return part;
    return part[0] === "`" ? element("code", part.slice(1, -1)) : element("strong", part.slice(2, -2));
  });
}

function paragraphs(lines) {
  const text = lines.join("\n").replace(/^#{1,6} +(.+)$/gm, "**$1**").trim();
  return text ? [element("p", ...withEmphasis(text))] : [];
}

function codeBlock(lines, language) {
  const block = element("pre", element("code", lines.join("\n")));
  if (language) block.dataset.language = language;
  return block;
}

// A code block that is still being written has no closing fence yet.
export function render(text) {
  const nodes = [];
  let lines = [];
  let open = null;
  for (const line of text.split("\n")) {
    const fence = /^\s*(`{3,})([^`]*)$/.exec(line);
    if (fence && !open) {
      nodes.push(...paragraphs(lines));
      [lines, open] = [[], fence];
    } else if (fence && fence[1].length >= open[1].length && !fence[2].trim()) {
      nodes.push(codeBlock(lines, open[2].trim()));
      [lines, open] = [[], null];
    } else {
      lines.push(line);
    }
  }
  return [...nodes, ...(open ? [codeBlock(lines, open[2].trim())] : paragraphs(lines))];
}
