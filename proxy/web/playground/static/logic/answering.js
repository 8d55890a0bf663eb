// Answers to approvals and questions, and the text that is being typed in a question's card.

export class Answering {
  #giving = new Set();

  /** `drafts` has a `{turnId, id, text}` for each card with text in it. */
  constructor(thread, drafts = []) {
    Object.assign(this, { thread, drafts });
  }

  /** The question that text in the main box answers, if one waits. */
  get question() {
    return this.thread.liveTurn?.asks.find(({ id, kind }) => kind === "question" && !this.isGiving(id));
  }

  isGiving = (id) => this.#giving.has(id);
  draftOf = (turn, id) => this.drafts.find((draft) => draft.turnId === turn.id && draft.id === id);

  type(turn, id, text) {
    this.#drop(this.draftOf(turn, id));
    if (text) this.drafts.push({ turnId: turn.id, id, text });
    this.thread.changed();
  }

  /** Text from the main box. It takes the place of the card's, so that it is kept until the proxy has it. */
  reply(text) {
    const turn = this.thread.liveTurn;
    const { id } = this.question;
    const inCard = this.draftOf(turn, id)?.text;
    this.type(turn, id, text);
    this.give(turn, id, { text });
    if (inCard?.trim()) this.thread.giveBack(inCard, "What you had typed in the card is now in the box.");
  }

  /** `answer` is `{approve}` or `{text}`. */
  async give(turn, id, answer) {
    const { thread } = this;
    const askedAt = turn.cursor;
    if (this.isGiving(id) || answer.text?.trim() === "") return;
    this.#giving.add(id);
    thread.problem = thread.hint = null;
    thread.changed();
    try {
      thread.told(turn, await thread.api.post(`responses/${turn.id}/answers`, { id, ...answer }), askedAt);
    } catch (error) {
      thread.fail(error, "The proxy did not confirm your answer.");
    }
    this.#giving.delete(id);
    thread.changed();
  }

  /** A card goes when anyone answers it, or when its turn ends. Text that was not the answer moves to the box. */
  settle(turn) {
    const answerTo = ({ id }) => turn.rows.call(id)?.output;
    const isClosed = (draft) => draft.turnId === turn.id && (turn.ended || answerTo(draft) !== undefined);
    const closed = this.drafts.filter(isClosed);
    closed.forEach((draft) => this.#drop(draft));
    for (const { text } of closed.filter((draft) => draft.text.trim() && draft.text !== answerTo(draft))) {
      this.thread.giveBack(text, "The question is no longer open, so your text is in the box.");
    }
  }

  #drop(draft) {
    this.drafts = this.drafts.filter((each) => each !== draft);
  }
}
