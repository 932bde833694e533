// Asks the server questions. An answer is a stream of JSON lines, with its quickest part first.

const STOPPED = "The server does not answer. Run convac explore again, and open its new address.";

async function respond(path, options) {
  const response = await fetch(path, options);
  if (response.status === 413) throw new Error("This request is past the server's limit of size.");
  if (!response.ok) throw new Error(await response.text());
  return response;
}

export const fetchViews = async () => (await respond("views")).json();

async function* parts(question, request, signal) {
  const headers = { "Content-Type": "application/json" };
  const body = JSON.stringify(request);
  try {
    const response = await respond(`ask/${question}`, { method: "POST", headers, body, signal });
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    let rest = "";
    for (let chunk; !(chunk = await reader.read()).done; ) {
      const lines = (rest + chunk.value).split("\n");
      rest = lines.pop();
      yield* lines.map((line) => JSON.parse(line));
    }
  } catch (error) {
    yield { error: error instanceof TypeError ? STOPPED : error.message };
  }
}

/**
 * One question, asked again and again. Only the newest request is answered: an older one is
 * aborted, which makes the server give it up too.
 *
 * `root` is `aria-busy` until the whole answer has come. Its `data-stale` lists the keys that
 * earlier answers had and this one has yet to renew, so that style sheets can dim them.
 */
export class Channel {
  #question;
  #root;
  #show;
  #fail;
  #flight = null;
  #queued = null;
  #timer = null;
  #keys = new Set();

  /**
   * `show(part, request)` gets each part. `fail(message, part)` gets each error, which is `late` if
   * other parts came before it; and an empty message once a new request is being answered.
   */
  constructor(question, root, { show, fail }) {
    [this.#question, this.#root, this.#show, this.#fail] = [question, root, show, fail];
  }

  /** Asks at once. */
  async ask(request) {
    this.close();
    const flight = (this.#flight = { aborter: new AbortController(), answered: false });
    const stale = new Set(this.#keys);
    this.#mark(true, stale);
    for await (const part of parts(this.#question, request, flight.aborter.signal)) {
      if (flight !== this.#flight) return;
      if ("error" in part) this.#fail(sentence(part.error), { ...part, late: flight.answered });
      else {
        if (!flight.answered) this.#fail("", {});
        this.#show(part, request);
        for (const key of Object.keys(part)) {
          this.#keys.add(key);
          stale.delete(key);
        }
      }
      flight.answered = true;
      if (this.#queued) return this.ask(this.#queued);
      this.#mark(true, stale);
    }
    if (flight === this.#flight) this.#mark(false, stale);
  }

  /** Asks once the request in flight has its first part, so that answers keep up with a stroke. */
  follow(request) {
    if (this.#flight && !this.#flight.answered) this.#queued = request;
    else this.ask(request);
  }

  /** Gives up the request in flight at once, and asks unless another request comes first. */
  askAfter(milliseconds, request) {
    this.close();
    this.#mark(true, this.#keys);
    this.#timer = setTimeout(() => this.ask(request), milliseconds);
  }

  close() {
    clearTimeout(this.#timer);
    this.#flight?.aborter.abort();
    this.#flight = this.#queued = null;
    this.#root.ariaBusy = "false";
  }

  #mark(busy, stale) {
    this.#root.ariaBusy = String(busy);
    this.#root.dataset.stale = [...stale].join(" ");
  }
}

const sentence = (text) => text[0].toUpperCase() + text.slice(1) + (text.endsWith(".") ? "" : ".");
