import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { readFileSync, writeFileSync } from "node:fs";
import { createRequire } from "node:module";
import { join } from "node:path";
import { after, test } from "node:test";

import { APPROVER, POLICY, fill, listen, start, until } from "./rig.mjs";

// Only `require` looks in NODE_PATH.
const require = createRequire(import.meta.url);
const axe = require("axe-core");
const browser = await require("playwright-core").chromium.launch({ executablePath: process.env.CHROMIUM });
after(() => browser.close());

/** A test with a proxy and a browser of its own. No page may throw, or load from elsewhere. */
function scenario(name, body, options = {}) {
  test(name, async () => {
    const rig = await start();
    const context = await browser.newContext({ baseURL: rig.url, ...options });
    const [page, trouble] = [await context.newPage(), []];
    page.on("pageerror", (error) => trouble.push(error.message));
    page.on("dialog", (dialog) => trouble.push(dialog.message()) && dialog.dismiss());
    page.on("request", (request) => request.url().startsWith(rig.url) || trouble.push(request.url()));
    page.on("console", (line) => /Content Security Policy/.test(line.text()) && trouble.push(line.text()));
    try {
      await body(rig, page);
      assert.deepEqual(trouble, []);
    } finally {
      await context.close();
      await rig.stop();
    }
  });
}

async function signIn(page, token, path = "/") {
  await page.goto(path);
  await page.getByLabel("Token").fill(token);
  await Promise.all([page.waitForEvent("load"), page.keyboard.press("Enter")]);
}

const button = (within, name) => within.getByRole("button", { name, exact: true });
const sees = (within, words) => within.getByText(words).first().waitFor();

scenario("a held call appears by itself, and runs once when it is approved by keyboard", async (rig, page) => {
  await signIn(page, "wrong");
  await sees(page, "That is not a token");
  await signIn(page, APPROVER);
  await sees(page, "Nothing needs you");
  assert.equal(page.url(), `${rig.url}/`);

  const held = rig.call("/payouts", { amount: 70000 });
  await page.getByLabel("Reason").fill("agreed with finance");
  await page.keyboard.press("Enter");
  // Enter decides nothing, and an update keeps what was typed.
  await rig.call("/refunds", { amount: 90000 });
  await sees(page, "shop.refund");
  assert.equal(rig.made.length, 0);
  await page.keyboard.press("Tab");
  await page.keyboard.press("Enter");

  await sees(page, "approved by on-call");
  const answer = await held;
  assert.equal(answer.outcome, "executed");
  assert.equal(rig.made.length, 1);
  await sees(page, "It took effect");
  await sees(page.locator("#timeline"), "agreed with finance");
});

scenario("a link leads through sign-in to an unknown outcome, which is resolved", async (rig, page) => {
  rig.faults.push("lose");
  const { id } = await rig.call("/emails", { to: "a@example.com" });
  await signIn(page, APPROVER, `/executions/${id}`);
  await sees(page, "It may have taken effect");
  await button(page, "It landed").click();
  await sees(page, "resolved as landed by on-call");
  assert.match((await rig.call("/emails", { to: "a@example.com" })).text, /ALREADY EXECUTED/);
  assert.equal(rig.made.length, 1);

  const [download] = await Promise.all([page.waitForEvent("download"), page.getByText("Download the").click()]);
  await page.goto("/insights");
  const key = await page.getByText(/^[0-9a-f]{64}$/).innerText();
  const verified = execFileSync(process.env.ONCEWARD_BIN, ["verify", await download.path(), "--key", key]);
  assert.match(String(verified), /^Verified/);
});

scenario("the agent's markup is shown as text on every page", async (rig, page) => {
  const markup = `"><img src=x onerror=alert(1)><script>alert(2)</script>`;
  const { id } = await rig.call("/refunds", { amount: 90000, [markup]: markup }, { agent: markup, workflow: markup });
  await signIn(page, APPROVER);
  const name = encodeURIComponent(markup);
  for (const path of ["/", `/executions/${id}`, `/executions?agent=${name}`, `/workflows/${name}`]) {
    await page.goto(path);
    await sees(page, markup);
    assert.equal(await page.locator("main img, main script").count(), 0, path);
  }
  await page.goto("/");
  assert.equal(await page.locator("dd").last().innerText(), markup);
});

scenario("a card that is settled elsewhere keeps its place", async (rig, page) => {
  const first = await rig.call("/refunds", { amount: 90000 });
  await rig.call("/refunds", { amount: 90001 });
  await signIn(page, APPROVER);
  const second = button(page.locator("article").last(), "Approve");
  const place = await second.boundingBox();
  const headers = { authorization: `Bearer ${APPROVER}` };
  await fetch(`${rig.url}/v1/executions/${first.id}/deny`, { method: "POST", headers });
  await rig.call("/refunds", { amount: 90002 });
  await page.locator("article.settled").waitFor();
  await sees(page, "90002");
  assert.deepEqual(await button(page.locator("article").nth(1), "Approve").boundingBox(), place);
});

scenario("a call that is too long for its card is decided on its own page", async (rig, page) => {
  await rig.call("/refunds", { amount: 90000, note: `${"harmless ".repeat(40)}and the catch` });
  await signIn(page, APPROVER);
  assert.equal(await button(page, "Approve").count(), 0);
  await page.getByText("Read it all").click();
  await sees(page, "and the catch");
  await button(page, "Deny").click();
  await sees(page, "denied by on-call");
});

scenario("a call that is not all shown is approved only knowingly, and denied as any other", async (rig, page) => {
  const hold = async (body) => (await rig.call("/refunds", { amount: 90000, ...body })).id;
  const padding = "x ".repeat(600_000);
  const [wanted, unwanted] = [await hold({ padding, to: "a" }), await hold({ padding, to: "b" })];
  await signIn(page, APPROVER, `/executions/${wanted}`);
  await sees(page, "Part of this call is NOT shown");
  await button(page, "Approve").click();
  await page.locator("[name=unseen]:invalid:focus").waitFor();
  await page.getByLabel("not shown").check();
  await button(page, "Approve").click();
  await sees(page, "approved by on-call");
  await page.goto(`/executions/${unwanted}`);
  await button(page, "Deny").click();
  await sees(page, "denied by on-call");
});

scenario("a page on another port of the same host cannot decide", async (rig, page) => {
  const { id } = await rig.call("/refunds", { amount: 90000 });
  await signIn(page, APPROVER);
  const action = `${rig.url}/executions/${id}`;
  let cookie;
  const other = await listen((request, response) => {
    cookie ??= request.headers.cookie;
    response.writeHead(200, { "content-type": "text/html" });
    response.end(`<form method=post action="${action}"><button name=order value=approve>Go</button></form>`);
  });
  try {
    const tab = await page.context().newPage();
    await tab.goto(`http://127.0.0.1:${other.port}/`);
    await button(tab, "Go").click();
    await sees(tab, "came from another site");
    // The browser gave that server the cookie, which is not enough.
    assert.match(cookie, /onceward_/);
    const body = new URLSearchParams({ order: "approve" });
    assert.equal((await fetch(action, { method: "POST", headers: { cookie }, body })).status, 401);
    assert.equal((await rig.proof(id)).status, "pending_approval");
  } finally {
    other.close();
  }
});

scenario("admin.token only looks, and a removed approver is signed out", async (rig, page) => {
  await rig.call("/refunds", { amount: 90000 });
  await signIn(page, rig.adminToken);
  await sees(page, "with an approver’s token");
  assert.equal(await button(page, "Approve").count(), 0);
  await button(page, "Sign out").click();
  await signIn(page, APPROVER);
  await button(page, "Approve").waitFor();
  writeFileSync(rig.path("policy.yaml"), POLICY.replace(/[0-9a-f]{64}/, "a".repeat(64)));
  await page.locator("#offline").waitFor();
  await button(page, "Approve").click();
  await sees(page, "Nothing was decided");
});

scenario(
  "without scripts, a decision asks for the token",
  async (rig, page) => {
    const { id } = await rig.call("/refunds", { amount: 90000 });
    await signIn(page, APPROVER);
    await page.getByLabel("Token").fill(APPROVER);
    await button(page, "Approve").click();
    await until("the approval", async () => (await rig.proof(id)).status === "approved");
  },
  { javaScriptEnabled: false },
);

/** Checks a page wide, in the dark and on a phone. */
async function inspect(page, name, path) {
  await page.goto(path);
  await page.evaluate(axe.source);
  for (const [look, width, colorScheme] of [["wide", 1200, "light"], ["phone", 375, "dark"]]) {
    await page.setViewportSize({ width, height: 720 });
    await page.emulateMedia({ colorScheme });
    const { SCREENSHOTS } = process.env;
    if (SCREENSHOTS) await page.screenshot({ path: join(SCREENSHOTS, `${name}-${look}.png`), fullPage: true });
    assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), width, `${name} is too wide`);
    const { violations } = await page.evaluate(() =>
      globalThis.axe.run({ runOnly: ["wcag2a", "wcag2aa"], resultTypes: ["violations"], preload: false }),
    );
    assert.deepEqual(violations.map(({ id, nodes }) => `${name}, ${look}: ${id} in ${nodes[0].html}`), []);
  }
}

scenario("every page is accessible and fits a phone, empty and full", async (rig, page) => {
  await inspect(page, "sign-in", "/");
  await signIn(page, APPROVER);
  const pages = { inbox: "/", executions: "/executions", workflow: "/workflows/morning-queue", insights: "/insights" };
  for (const [name, path] of Object.entries(pages)) await inspect(page, `${name}-empty`, path);
  await inspect(page, "missing", "/executions/abcd");

  const retried = await fill(rig);
  await inspect(page, "record", `/executions/${retried.id}`);
  await page.goto("/executions?status=unknown");
  await inspect(page, "unknown", await page.getByRole("link", { name: "shop.email" }).getAttribute("href"));
  for (const [name, path] of Object.entries(pages)) await inspect(page, name, path);
});

scenario("lists filter and page, insights add up, and promtool accepts the metrics", async (rig, page) => {
  const retried = await fill(rig);
  await signIn(page, APPROVER, "/executions");
  await page.getByLabel("Tool").fill("shop.charge");
  await Promise.all([page.waitForEvent("load"), button(page, "Search").click()]);
  assert.equal(await page.locator("tbody tr").count(), 50);
  await Promise.all([page.waitForEvent("load"), page.getByText("Older").click()]);
  assert.equal(await page.locator("tbody tr").count(), 3);
  await page.getByRole("link", { name: "invoices/2027-01" }).first().click();
  await sees(page, "53 landed");
  await page.goto(`/executions?key=${retried.id.slice(0, 8)}`);
  await sees(page, "attempt 3: applied");

  writeFileSync(rig.path("policy.yaml"), POLICY.replace("dedupe:", "dedup:"));
  const scrape = async () => (await fetch(`${rig.url}/metrics`)).text();
  await until("the reload", async () => (await scrape()).includes("\nonceward_policy_reload_failed 1"));
  await page.goto("/insights");
  for (const words of ["7 duplicates stopped", "2 retries", "stopped as a repeat", "/v1/carts/{id}/checkout"]) {
    await sees(page, words);
  }
  await sees(page.locator("#policies pre"), "dedup");

  const metrics = await scrape();
  execFileSync("promtool", ["check", "metrics"], { input: metrics });
  const read = (name) => readFileSync(new URL(`../../deploy/monitoring/${name}`, import.meta.url), "utf8");
  for (const name of new Set(`${read("alerts.yaml")}${read("dashboard.json")}`.match(/onceward_\w+/g))) {
    assert.match(metrics, new RegExp(`^${name}[ {]`, "m"));
  }
  const rules = JSON.parse(read("dashboard.json"))
    .panels.flatMap((panel) => panel.targets)
    .map(({ expr }, at) => ({ record: `panel:${at}`, expr: expr.replace(/\$__\w+/g, "5m") }));
  writeFileSync(rig.path("rules.json"), JSON.stringify({ groups: [{ name: "dashboard", rules }] }));
  execFileSync("promtool", ["check", "rules", rig.path("rules.json")]);
});
