"""The scenarios, and how a question picks one."""

import re
from dataclasses import dataclass

QUESTION_TOOL = "ask_user"


@dataclass(frozen=True)
class Scenario:
    name: str
    title: str
    prompt: str
    keywords: tuple[str, ...]
    segments: int = 1
    steps: int = 2


SCENARIOS = (
    Scenario(
        "long",
        "A long task",
        "Why did revenue growth slow in the third quarter, and which region should we look at first?",
        ("long",),
        segments=3,
    ),
    Scenario("short", "A quick answer", "What was third-quarter revenue in each region?", ("short", "quick")),
    Scenario(
        "approval",
        "A tool that needs approval",
        "Can you publish third-quarter revenue by region to the finance dashboard?",
        ("approval", "approve"),
    ),
    Scenario("question", "The agent asks you", "How are our regions doing?", ("ask me",)),
    Scenario(
        "suggestions",
        "Suggested next steps",
        "Where does regional revenue stand, and what should I look into next?",
        ("suggest", "suggestions"),
    ),
    Scenario("stall", "A long silence", "Do the regional totals hold up against the order lines?", ("stall",), steps=3),
    Scenario("cut", "A dropped connection", "Which region lost the most revenue last quarter?", ("cut",), steps=3),
    Scenario(
        "timeout",
        "A step that times out",
        "Can you rebuild regional revenue from the full order history?",
        ("timeout",),
        steps=3,
    ),
    Scenario(
        "output_limit",
        "The output limit",
        "Can you write a full report on third-quarter revenue?",
        ("output limit", "output_limit"),
        steps=6,
    ),
    Scenario(
        "rate_limit",
        "Rate limiting",
        "How did each region's revenue change from the second quarter to the third?",
        ("rate limit", "rate_limit"),
        segments=2,
    ),
    Scenario("error", "An agent error", "Which region grew fastest last quarter?", ("error",), steps=3),
    Scenario("echo", "An echo", "Can you repeat this message back to me exactly?", ("echo",), steps=1),
    Scenario(
        "time_limit",
        "The question at the time limit",
        "Can you trace the slowdown in revenue to its cause?",
        ("time_limit",),
        segments=3,
    ),
)

BY_NAME = {scenario.name: scenario for scenario in SCENARIOS}
BY_PROMPT = {scenario.prompt: scenario for scenario in SCENARIOS}
_BY_KEYWORD = {keyword: scenario for scenario in SCENARIOS for keyword in scenario.keywords}
_KEYWORD = re.compile(rf"\b({'|'.join(_BY_KEYWORD)})\b")


def scenario_for(question: str) -> Scenario:
    """The scenario with this prompt, else that of the question's first keyword, else `long`."""
    if exact := BY_PROMPT.get(question.strip()):
        return exact
    keyword = _KEYWORD.search(question.lower())
    return _BY_KEYWORD[keyword[1]] if keyword else BY_NAME["long"]


def reads_as_question(text: str) -> bool:
    return text.rstrip().endswith("?") or _KEYWORD.match(text.lower()) is not None
