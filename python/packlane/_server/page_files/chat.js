import { element, render } from "./markdown.js";

const page = Object.fromEntries([...document.querySelectorAll("[id]")].map((node) => [node.id, node]));
let history = [];
let running = null;

function showError(text) {
  page.error.textContent = text;
  page.error.hidden = !text;
}

function showButtons() {
  page.stop.hidden = !running;
  page.send.hidden = Boolean(running);
  page.regenerate.hidden = Boolean(running) || history.length === 0;
}

async function request(path, options = {}) {
  const headers = { "Content-Type": "application/json" };
  if (page.key.value) headers.Authorization = `Bearer ${page.key.value.trim()}`;
  const response = await fetch(path, { ...options, headers });
  if (response.status === 401) page.key.hidden = false;
  if (!response.ok) throw new Error((await response.json()).error.message);
  return response;
}

async function listModels() {
  try {
    const { data } = await (await request("v1/models")).json();
    const names = data.filter((model) => model.routes.includes("/v1/chat/completions")).map((model) => model.id);
    page.model.replaceChildren(...names.map((name) => new Option(name, name)));
    showError(names.length ? "" : "This server has no model that can chat.");
  } catch (error) {
    showError(error.message);
  }
}

async function* chunksOf(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unread = "";
  for (let piece = await reader.read(); !piece.done; piece = await reader.read()) {
    const events = (unread + piece.value).split("\n\n");
    unread = events.pop();
    for (const data of events.map((event) => event.slice("data: ".length))) {
      if (data === "[DONE]") return;
      const chunk = JSON.parse(data);
      if (chunk.error) throw new Error(chunk.error.message);
      yield chunk;
    }
  }
  throw new Error("The server closed the connection.");
}

// A reader who has scrolled up stays there.
function keepingEndInView(change) {
  const list = page.messages;
  const isAtEnd = list.scrollHeight - list.scrollTop - list.clientHeight < 40;
  change();
  if (isAtEnd) list.scrollTop = list.scrollHeight;
}

function newReplyView() {
  const view = { thoughts: element("div"), answer: element("div"), speed: element("footer") };
  view.fold = element("details", element("summary", "Thoughts"), view.thoughts);
  view.fold.hidden = true;
  view.answer.className = "answer";
  view.whole = element("article", view.fold, view.answer, view.speed);
  view.whole.className = "assistant";
  page.messages.append(view.whole);
  return view;
}

async function streamReply(reply, view, signal) {
  const body = { model: page.model.value, messages: history, stream: true, stream_options: { include_usage: true } };
  const response = await request("v1/chat/completions", { method: "POST", body: JSON.stringify(body), signal });
  let start = 0;
  let note = "";
  let frame = 0;
  // Tokens can come faster than a long reply is drawn, so it is drawn once a frame.
  const draw = () =>
    keepingEndInView(() => {
      frame = 0;
      view.fold.hidden = !reply.reasoning_content;
      view.thoughts.textContent = reply.reasoning_content;
      view.answer.replaceChildren(...render(reply.content));
    });
  for await (const { choices, usage } of chunksOf(response)) {
    start ||= performance.now();
    if (choices[0]?.finish_reason === "length") note = ", cut off at the limit";
    reply.reasoning_content += choices[0]?.delta.reasoning_content ?? "";
    reply.content += choices[0]?.delta.content ?? "";
    frame ||= requestAnimationFrame(draw);
    if (usage) {
      // The first token ends the prompt's pass, where the clock starts.
      const rate = ((usage.completion_tokens - 1) * 1000) / Math.max(performance.now() - start, 1);
      const text = `${usage.completion_tokens} tokens, ${rate.toFixed(1)} tokens/s${note}`;
      keepingEndInView(() => (view.speed.textContent = text));
    }
  }
}

async function answer() {
  const reply = { role: "assistant", content: "", reasoning_content: "" };
  const [view, chat] = [newReplyView(), history];
  page.messages.scrollTop = page.messages.scrollHeight;
  running = new AbortController();
  showError("");
  showButtons();
  try {
    await streamReply(reply, view, running.signal);
  } catch (error) {
    if (error.name === "AbortError") view.speed.textContent = "stopped";
    else showError(error.message);
  }
  chat.push(reply);
  running = null;
  showButtons();
}

page.composer.addEventListener("submit", (event) => {
  event.preventDefault();
  const content = page.input.value.trim();
  if (!content || running) return;
  page.input.value = "";
  history.push({ role: "user", content });
  page.messages.append(Object.assign(element("article", content), { className: "user" }));
  answer();
});
page.input.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && !event.shiftKey && !event.isComposing) {
    event.preventDefault();
    page.composer.requestSubmit();
  }
});
page.regenerate.addEventListener("click", () => {
  history.pop();
  page.messages.lastChild.remove();
  answer();
});
page.stop.addEventListener("click", () => running?.abort());
page.clear.addEventListener("click", () => {
  running?.abort();
  history = [];
  page.messages.replaceChildren();
  showError("");
  showButtons();
});
page.key.addEventListener("change", () => {
  sessionStorage.setItem("key", page.key.value);
  listModels();
});

page.key.value = sessionStorage.getItem("key") ?? "";
page.key.hidden = !page.key.value;
listModels();
