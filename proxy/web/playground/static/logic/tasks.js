// Which task each turn works on, and so whether a later turn has already taken a failed one up.

const openingOf = (turn) => turn.rows.list.find((row) => row.type === "user");

/** The question that each turn works on. A turn that continues another has that one's. */
function questionsOf(turns) {
  const questions = [];
  for (const turn of turns) {
    const opening = openingOf(turn);
    questions.push(opening?.kind === "continue" ? questions.at(-1) : opening?.text);
  }
  return questions;
}

/** The turns whose Continue or Resend would do the work of a later turn again. */
export function takenUp(turns) {
  const questions = questionsOf(turns);
  const isTakenUp = (turn, index) => turn.builtOn || (questions[index] && questions.lastIndexOf(questions[index]) > index);
  return new Set(turns.filter((turn, index) => turn.status.failure && isTakenUp(turn, index)));
}
