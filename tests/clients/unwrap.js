// Prints the event that an OpenAI SDK makes of a webhook: node unwrap.js LIBRARY SECRET HEADERS BODY
const [library, webhookSecret, headers, body] = process.argv.slice(2);
const { default: OpenAI } = await import(library);
const client = new OpenAI({ apiKey: "unused", baseURL: "http://127.0.0.1:1", webhookSecret });
console.log(JSON.stringify(await client.webhooks.unwrap(body, JSON.parse(headers))));
