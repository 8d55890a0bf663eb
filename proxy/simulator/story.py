"""What the agent says and finds: one made-up analysis of a quarter's revenue."""

from dataclasses import dataclass

from proxy.simulator.wire import Json

ANSWER_ID = "msg_answer"
# Closes every answer, and so tells a finished answer in a history from one that was cut short.
ANSWER_END = "_All figures are simulated._"


@dataclass(frozen=True)
class ToolStep:
    narration: str
    tool: str
    arguments: Json
    result: str
    sub_agent_reply: str | None = None


_STEPS = (
    ToolStep(
        "I'll start by finding the tables that hold orders and revenue.",
        "search_catalog",
        {"query": "orders revenue region"},
        "main.sales.orders (48.2M rows)\nmain.sales.renewals (91K rows)\nmain.sales.discounts (1.4M rows)",
    ),
    ToolStep(
        "The orders table has what I need. Next I'll total revenue by region for both quarters.",
        "run_sql",
        {"query": "SELECT region, quarter, sum(net_amount) FROM main.sales.orders GROUP BY ALL"},
        "| region | q2_musd | q3_musd |\n|---|---|---|\n| Americas | 21.4 | 22.9 |\n| EMEA | 14.8 | 13.6 |\n"
        "| APAC | 8.1 | 9.0 |",
    ),
    ToolStep(
        "EMEA is the only region that shrank. I'll split it into new business and renewals.",
        "run_sql",
        {"query": "SELECT kind, quarter, sum(net_amount) FROM main.sales.orders WHERE region = 'EMEA' GROUP BY ALL"},
        "| kind | q2_musd | q3_musd |\n|---|---|---|\n| new | 5.2 | 5.3 |\n| renewal | 9.6 | 8.3 |",
    ),
    ToolStep(
        "The whole drop is in renewals. I'll ask the policy agent whether any terms changed.",
        "pricing-policy",
        {"request": "Did EMEA renewal terms change in the third quarter?"},
        "Handed off to pricing-policy.",
        "Yes. On 1 July the 12% multi-year discount ended for mid-market customers in EMEA.",
    ),
    ToolStep(
        "That timing fits. I'll check whether the customers who lost the discount are the ones who left.",
        "run_sql",
        {"query": "SELECT tier, quarter, avg(renewed) FROM main.sales.renewals WHERE region = 'EMEA' GROUP BY ALL"},
        "| tier | q2_rate | q3_rate |\n|---|---|---|\n| enterprise | 0.94 | 0.93 |\n| mid-market | 0.89 | 0.71 |",
    ),
    ToolStep(
        "Last, I'll rule out exchange rates by restating EMEA at second-quarter rates.",
        "run_python",
        {"code": "restate(orders, region='EMEA', quarter='Q3', rates='Q2').net_amount.sum()"},
        "13.7 million USD at constant currency (reported: 13.6)",
    ),
)

TABLE_SQL = "SELECT region, q2, q3, change FROM main.sales.revenue_by_region"
TABLE = """\
| Region | Q2 | Q3 | Change |
|---|---:|---:|---:|
| Americas | $21.4M | $22.9M | +7.0% |
| EMEA | $14.8M | $13.6M | -8.1% |
| APAC | $8.1M | $9.0M | +11.1% |
| **Total** | **$44.3M** | **$45.5M** | **+2.7%** |
"""

_SUMMARY = f"""\
Third-quarter revenue was **$45.5M**, up 2.7% on the second quarter.

{TABLE}
APAC grew fastest. EMEA was the only region that shrank, by $1.2M.
"""

_REPORT = f"""\
Growth slowed to 2.7% because **EMEA renewals fell by $1.3M**. The other regions kept growing.

{TABLE}
### What happened in EMEA

- New business held steady at $5.3M, while renewals went from $9.6M to $8.3M.
- The mid-market renewal rate fell from 89% to 71% after the multi-year discount ended on 1 July.
- Exchange rates explain only $0.1M of the drop.

### Where to look first

Start with the EMEA mid-market accounts that renew next quarter, and test a smaller discount with them.
"""

_ORDERS_SOURCE = {"type": "url_citation", "title": "main.sales.orders", "url": "https://example.com/catalog/orders"}
_POLICY_SOURCE = {"type": "url_citation", "title": "EMEA renewal terms", "url": "https://example.com/policy/emea"}

QUESTION = {"question": "Which measure should I compare?", "options": ["Net revenue", "Bookings", "Gross margin"]}
BEFORE_QUESTION = "There is more than one way to rank the regions, so I need your choice."
BEFORE_APPROVAL = "The figures are ready. Publishing changes a shared dashboard, so I need your approval."
BEFORE_FAULT = "These totals look consistent so far, so I'll go on to compare them with the individual order lines."
RESUMING = "I'll pick up from the work so far."
ASK_TO_GO_ON = "This is taking a while. Would you like me to continue, or wrap up with what I have so far?"
AT_TIME_LIMIT = "I have reached the time limit for this request. Shall I continue, or wrap up with what I have?"

# Cut inside both tags and inside a line, where a reader of single deltas would miss them.
SUGGESTION_DELTAS = (
    "\n",
    "\n<ne",
    "xt_act",
    "ions",
    ">\n- Why did EMEA rev",
    "enue fall?\n- What drove the growth in APAC?\n",
    "- Can you give me a quick view by product?\n<",
    "/next_",
    "actions",
    ">",
)


def tool_step(number: int) -> ToolStep:
    if number <= len(_STEPS):
        return _STEPS[number - 1]
    # Terse, so that the history of a thousand segments stays well under the request limit.
    return ToolStep(f"Checking batch {number}.", "check_batch", {"batch": number}, f"Batch {number} reconciles.")


def answer(steps: int) -> tuple[str, list[Json]]:
    """The answer that this many steps support, and its citations."""
    return (_REPORT, [_ORDERS_SOURCE, _POLICY_SOURCE]) if steps >= len(_STEPS) else (_SUMMARY, [_ORDERS_SOURCE])


def resized(text: str, size: int) -> str:
    """ASCII text, cut or padded with rows to exactly this size."""
    row = "\nOrder batch checked, totals match."
    return (text + row * (size // len(row) + 1))[:size]
