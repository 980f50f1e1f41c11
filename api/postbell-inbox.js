// <postbell-inbox url="https://notify.example.com" token-url="/my/inbox-token"></postbell-inbox>
// Apache-2.0. No dependencies. Whatever a message holds is shown as text.

const STYLE = `
:host { display: block; max-width: 28rem; font: inherit; color: inherit; }
section { border: 1px solid var(--postbell-line, #8886); border-radius: .5rem; }
header, li { display: flex; flex-wrap: wrap; gap: .25rem .5rem; align-items: baseline; padding: .75rem 1rem; }
h2 { flex: 1; margin: 0; font-size: 1.1em; }
ul { margin: 0; padding: 0; list-style: none; }
li { border-top: 1px solid var(--postbell-line, #8886); }
li[data-unread] { box-shadow: inset .25rem 0 var(--postbell-accent, #2f6fde); }
li[data-unread] h3 { font-weight: 700; }
h3, li p { flex-basis: 100%; margin: 0; font-size: 1em; font-weight: 400; overflow-wrap: anywhere; }
li p { white-space: pre-line; }
time { flex: 1; font-size: .85em; opacity: .8; }
a { color: inherit; }
button { min-height: 1.75rem; padding: 0 .5rem; border: 1px solid var(--postbell-line, #8886);
         border-radius: .25rem; background: none; color: inherit; font: inherit; font-size: .85em; cursor: pointer; }
#empty, #more { margin: .25rem 1rem .75rem; }
[hidden] { display: none; }`;

const LABELS = {
  title: "Notifications",
  unread: "{n} unread",
  markAll: "Mark all read",
  markRead: "Mark read",
  archive: "Archive",
  more: "Show older",
  empty: "Nothing here yet.",
};
const PAGE = 20;

function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

function safeLink(text) {
  try {
    const url = new URL(text, document.baseURI);
    return text && ["https:", "http:"].includes(url.protocol) ? url.href : null;
  } catch {
    return null;
  }
}

class PostbellInbox extends HTMLElement {
  #ui; #token; #socket; #timer; #lastSeq; #oldestSeq; #labels;
  #failures = 0;
  #run = 0; // tells the work of an earlier connection to the page that it is over

  connectedCallback() {
    this.#labels = { ...LABELS, ...this.labels };
    this.#lastSeq = this.#oldestSeq = this.#token = undefined;
    this.#build();
    this.#connect(++this.#run);
  }

  disconnectedCallback() {
    this.#run++;
    clearTimeout(this.#timer);
    this.#socket?.close();
  }

  #build() {
    const labels = this.#labels;
    const ui = (this.#ui = {
      heading: element("h2", { id: "heading", tabIndex: -1 }, labels.title),
      count: element("span", { id: "count", role: "status" }),
      markAll: element("button", { hidden: true, onclick: () => this.#markAll() }, labels.markAll),
      list: element("ul"),
      empty: element("p", { id: "empty", hidden: true }, labels.empty),
      more: element("button", { id: "more", hidden: true, onclick: () => this.#loadPage() }, labels.more),
    });
    const header = element("header", {}, ui.heading, ui.count, ui.markAll);
    const section = element("section", {}, header, ui.list, ui.empty, ui.more);
    section.setAttribute("aria-labelledby", "heading");
    const root = this.shadowRoot ?? this.attachShadow({ mode: "open" });
    root.adoptedStyleSheets = [new CSSStyleSheet()];
    root.adoptedStyleSheets[0].replaceSync(STYLE);
    root.replaceChildren(section);
  }

  #address(path) {
    return new URL(`${(this.getAttribute("url") ?? "").replace(/\/$/, "")}/inbox/${path}`, document.baseURI);
  }

  async #newToken() {
    if (this.getToken) return (this.#token = await this.getToken());
    const reply = await fetch(this.getAttribute("token-url"), { cache: "no-store" });
    return (this.#token = (await reply.json()).token);
  }

  async #call(path, body, again = true) {
    const reply = await fetch(this.#address(path), {
      method: body ? "POST" : "GET",
      headers: { Authorization: `Bearer ${this.#token}` },
      body: body && JSON.stringify(body),
    });
    if (reply.status === 401 && again) return this.#newToken().then(() => this.#call(path, body, false));
    if (!reply.ok) throw new Error(`Postbell answered ${reply.status}`);
    return reply.json();
  }

  async #connect(run) {
    const later = () => {
      // Random, so that a gateway's clients do not all come back in the same moment.
      const wait = Math.random() * Math.min(30_000, 1000 * 2 ** this.#failures++);
      if (run === this.#run) this.#timer = setTimeout(() => this.#connect(run), wait);
    };
    try {
      await this.#newToken();
      if (run === this.#run && this.#lastSeq === undefined) await this.#loadPage();
    } catch {
      return later();
    }
    if (run !== this.#run) return;
    const address = this.#address(`socket?${new URLSearchParams({ token: this.#token, after: this.#lastSeq })}`);
    address.protocol = address.protocol.replace("http", "ws");
    const socket = (this.#socket = new WebSocket(address));
    socket.onclose = later;
    socket.onmessage = ({ data }) => {
      const { message, unread } = JSON.parse(data);
      this.#failures = 0;
      if (message) {
        this.#lastSeq = message.seq;
        if (!message.archived) this.#ui.list.prepend(this.#item(message));
        this.dispatchEvent(new CustomEvent("postbell-message", { detail: message, bubbles: true }));
      }
      socket.send(JSON.stringify({ ack: this.#lastSeq }));
      this.#showCount(unread);
    };
  }

  async #loadPage() {
    const ui = this.#ui;
    ui.more.disabled = true;
    try {
      const page = await this.#call(`messages?limit=${PAGE}${this.#oldestSeq ? `&before=${this.#oldestSeq}` : ""}`);
      this.#lastSeq ??= page.last_seq;
      this.#oldestSeq = page.messages.at(-1)?.seq ?? this.#oldestSeq;
      ui.list.append(...page.messages.map((message) => this.#item(message)));
      ui.more.hidden = page.messages.length < PAGE;
      this.#showCount(page.unread);
    } finally {
      ui.more.disabled = false;
    }
  }

  #item({ seq, read, created_at, content }) {
    const labels = this.#labels, name = content.title || content.body, href = safeLink(content.url);
    const mark = async (how, done) => {
      const { unread } = await this.#call("marks", { mark: how, seqs: [seq] });
      this.#ui.heading.focus(); // the button that had the focus is about to go
      done();
      this.#showCount(unread);
    };
    const markRead = () => mark("read", () => this.#showRead(item));
    const button = (label, onclick, more) => element("button", { ariaLabel: `${label}: ${name}`, onclick, ...more }, label);
    const when = new Date(created_at).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });
    const item = element(
      "li",
      {},
      element("h3", {}, href ? element("a", { href, rel: "noopener", onclick: markRead }, name) : name),
      element("p", { hidden: !(content.title && content.body) }, content.title ? content.body ?? "" : ""),
      element("time", { dateTime: created_at }, when),
      button(labels.markRead, markRead, { className: "read", hidden: read }),
      button(labels.archive, () => mark("archive", () => item.remove())),
    );
    item.toggleAttribute("data-unread", !read);
    item.dataset.seq = seq;
    return item;
  }

  async #markAll() {
    const upTo = this.#lastSeq; // what arrives meanwhile has not been shown, and stays unread
    const { unread } = await this.#call("marks", { mark: "read", up_to: upTo });
    for (const item of this.#ui.list.children) if (item.dataset.seq <= upTo) this.#showRead(item);
    this.#ui.heading.focus();
    this.#showCount(unread);
  }

  #showRead(item) {
    item.removeAttribute("data-unread");
    item.querySelector(".read").hidden = true;
  }

  #showCount(unread) {
    const ui = this.#ui;
    ui.count.textContent = this.#labels.unread.replace("{n}", unread);
    ui.markAll.hidden = !unread;
    ui.empty.hidden = ui.list.children.length > 0;
    if (!unread) for (const item of ui.list.children) this.#showRead(item); // read on another device
    this.dispatchEvent(new CustomEvent("postbell-unread", { detail: unread, bubbles: true }));
  }
}

if (!customElements.get("postbell-inbox")) customElements.define("postbell-inbox", PostbellInbox);
