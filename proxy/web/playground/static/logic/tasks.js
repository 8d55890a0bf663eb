// Which task each turn works on, and so whether a later turn has already taken a failed one up.

// Continue quotes the start of its task, if that is not the one just before it.
const QUOTED = 200;

const openingOf = (turn) => turn.rows.list.find((row) => row.type === "user");

function continued(text, earlier) {
  const quoted = earlier.filter((question) => question && text.includes(`\n\n${question.slice(0, QUOTED)}`));
  return quoted.toSorted((a, b) => a.length - b.length).at(-1) ?? earlier.at(-1);
}

/** The question that each turn works on. A turn that continues another has that one's. */
function questionsOf(turns) {
  const questions = [];
  for (const turn of turns) {
    const opening = openingOf(turn);
    questions.push(opening?.kind === "continue" ? continued(opening.text, questions) : opening?.text);
  }
  return questions;
}

/** The turns whose Continue or Resend would do the work of a later turn again. */
export function takenUp(turns) {
  const questions = questionsOf(turns);
  const isRepeated = (index) => questions[index] && questions.lastIndexOf(questions[index]) > index;
  return new Set(turns.filter((turn, index) => turn.status.failure && (turn.builtOn || isRepeated(index))));
}
