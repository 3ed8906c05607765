// Posts the file `question`, and prints the answer.
import { readFileSync } from "node:fs";

const response = await fetch("https://api.test/ask", {
  method: "POST",
  headers: { Authorization: `Bearer ${process.env.API_KEY}` },
  body: readFileSync("question"),
});
process.stdout.write(await response.text());
process.exitCode = response.ok ? 0 : 1;
