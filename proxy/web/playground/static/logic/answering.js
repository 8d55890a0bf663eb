// Answers to approvals and questions, and the text that is being typed in a question's card.

export class Answering {
  /** `drafts` has a `{turnId, id, text}` for each card with text in it. */
  constructor(thread, drafts = []) {
    Object.assign(this, { thread, drafts });
  }

  draftOf = (turn, id) => this.drafts.find((draft) => draft.turnId === turn.id && draft.id === id);

  type(turn, id, text) {
    this.#drop(this.draftOf(turn, id));
    if (text) this.drafts.push({ turnId: turn.id, id, text });
    this.thread.changed();
  }

  /** `answer` is `{approve}` or `{text}`. Resolves to whether the proxy took it. */
  async give(turn, id, answer) {
    const { thread } = this;
    const askedAt = turn.cursor;
    try {
      thread.problem = thread.hint = null;
      thread.told(turn, await thread.api.post(`responses/${turn.id}/answers`, { id, ...answer }), askedAt);
      return true;
    } catch (error) {
      thread.fail(error, "The proxy did not confirm your answer.");
      return false;
    }
  }

  /** A card goes when its turn ends. Text that was never sent moves to the box. */
  settle(turn) {
    const draft = turn.ended && this.drafts.find((each) => each.turnId === turn.id);
    if (!draft) return;
    this.#drop(draft);
    if (turn.rows.call(draft.id)?.output !== undefined) this.settle(turn);
    else this.thread.giveBack(draft.text, "The question is no longer open, so your text is in the box.");
  }

  #drop(draft) {
    this.drafts = this.drafts.filter((each) => each !== draft);
  }
}
