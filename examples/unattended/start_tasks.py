"""Starts 50 tasks and exits. Set OPENAI_BASE_URL to the proxy and OPENAI_API_KEY to your token."""

from openai import OpenAI

tasks = {f"store-{n}": f"Give a short summary of third-quarter revenue at store {n}." for n in range(1, 50)}
tasks["dashboard"] = "Can you publish third-quarter revenue by region to the finance dashboard?"

client = OpenAI()
for name, question in tasks.items():
    response = client.responses.create(
        model="supervisor",
        input=question,
        background=True,
        # Each hook carries this back.
        metadata={"task": name},
        # If this script is run again, it joins the tasks that it had started.
        extra_headers={"Idempotency-Key": f"third-quarter-{name}"},
    )
    print(name, response.id)
