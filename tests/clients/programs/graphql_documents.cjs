// Usage: graphql_documents.cjs SEED COUNT
// Makes up documents, damages half of them, and prints each with what graphql-js finds in it.
const { parse, isExecutableDefinitionNode } = require("graphql");

let [state, count] = process.argv.slice(2).map(Number);

function below(limit) {
  state = (state * 48271) % 0x7fffffff;
  return state % limit;
}

const pick = (...choices) => choices[below(choices.length)];
const maybe = (make, odds = 3) => (below(odds) ? [] : make());
const some = (make, least, most) => Array.from({ length: least + below(most - least + 1) }, make);

// Each of these gives tokens, in nested arrays.
const FRAGMENTS = ["A", "B", "query"];
const name = () => pick("a", "b2", "_c", "deleteRef", "on", "query", "mutation", "fragment", "null");
const text = (...pieces) => some(() => pick("x", " ", "{y}", "#", ")", "é😀", ...pieces), 0, 4).join("");
const string = () =>
  below(3)
    ? `"${text('\\"', "\\\\", "\\n", "\\/", "\\u0022", "\\u{7d}", "\\u{0000000022}", "\\ud83d\\ude00", "\t")}"`
    : `"""${text('\\""" ', '" ', '"" ', "\n", "\r", "\\ ", "\\u")}"""`;
const member = (depth, isConstant) => [name(), ":", value(depth, isConstant)];
const argumentList = (isConstant) => ["(", some(() => member(2, isConstant), 1, 2), ")"];
const directives = (isConstant) => maybe(() => ["@", name(), maybe(() => argumentList(isConstant))], 5);
const type = () => [below(3) ? name() : ["[", type(), "]"], maybe(() => "!")];

function value(depth, isConstant) {
  return pick(
    string,
    string,
    name,
    () => pick("0", "-0", "12", "-1.50", "2e3", "0.1E-7", "3e+10"),
    () => (isConstant ? "true" : ["$", name()]),
    () => ["[", depth ? some(() => value(depth - 1, isConstant), 0, 2) : [], "]"],
    () => ["{", depth ? some(() => member(depth - 1, isConstant), 0, 2) : [], "}"],
  )();
}

function selection(depth) {
  const kind = below(6);
  if (kind === 0) return ["...", pick(...FRAGMENTS), directives()];
  if (kind === 1 && depth) return ["...", maybe(() => ["on", name()], 2), directives(), set(depth - 1)];
  const field = [maybe(() => [name(), ":"]), name() + pick("", below(50))];
  return [field, maybe(argumentList), directives(), depth ? maybe(() => set(depth - 1)) : []];
}

const set = (depth) => ["{", some(() => selection(depth), below(20) ? 1 : 0, 3), "}"];
const description = () => maybe(string, 8);

function operation() {
  if (!below(4)) return set(3);
  const fallback = () => ["=", value(2, true)];
  const variable = () => [description(), "$", name(), ":", type(), maybe(fallback), directives(true)];
  const variables = maybe(() => ["(", some(variable, 1, 2), ")"]);
  const kind = pick("query", "mutation", "subscription");
  return [description(), kind, maybe(name, 2), variables, directives(), set(3)];
}

function document() {
  const fragment = (title) => [description(), "fragment", title, "on", name(), directives(), set(2)];
  const definitions = some(operation, 1, 2);
  for (const title of [...FRAGMENTS, ...maybe(() => ["A"], 10)])
    definitions.splice(below(definitions.length + 1), 0, fragment(title));
  const comment = () => `#${text('"', '"""', "}")}${pick("\n", "\r\n")}`;
  const blank = () => (below(20) ? pick(" ", " ", ",", "\n", "\t", "\r", "\ufeff") : comment());
  const needsBlank = (before, token) => /[\w"]$/.test(before) && /^[\w".-]/.test(token);
  return definitions
    .flat(Infinity)
    .reduce((made, token) => made + (needsBlank(made, token) || below(2) ? blank() : "") + token, "");
}

function damage(source) {
  const characters = [...source];
  for (let left = 1 + below(2); left--; ) {
    const at = below(characters.length);
    const odd = pick(...'{}()[]:$!=@|&.,"\\#-0e \n\r\0\u2028\u00a0', '"""', "...", "\\u", " on ");
    const copy = characters.slice(below(characters.length)).slice(0, below(12));
    characters.splice(at, pick(0, 0, 1, 1, below(8)), ...pick([odd], [odd], [], copy));
  }
  return characters.join("");
}

// The first of coatcheck's stated limits that the text of a document passes.
function limitOfText(source, tree) {
  for (let token = tree.loc.startToken; token; token = token.next) {
    const written = source.slice(token.start, token.end);
    if (token.kind === "Comment" && /[\u2028\u2029]/.test(written)) return "a comment's end";
    if (token.kind === "Comment" && /^\r[^\n]/.test(source.slice(token.end))) return "a comment's end";
    if (token.kind === "BlockString" && /""""|\\\\"""/.test(source.slice(token.start + 3, token.end + 1)))
      return "a block string's end";
  }
  return null;
}

function judge(source) {
  let tree;
  try {
    tree = parse(source);
  } catch (error) {
    if (error.name !== "GraphQLError") throw error;
    return { fields: null };
  }
  if (!tree.definitions.every(isExecutableDefinitionNode)) return { fields: null };
  const fields = new Set();
  let limit = limitOfText(source, tree);

  function collect(kind, node, visited) {
    if (visited.has(node)) return;
    visited.add(node);
    for (const each of node.selectionSet.selections) {
      if (each.kind === "Field") fields.add(`${kind}:${each.name.value}`);
      if (each.kind === "InlineFragment") collect(kind, each, visited);
      if (each.kind !== "FragmentSpread") continue;
      const named = tree.definitions.filter((it) => it.typeCondition && it.name.value === each.name.value);
      if (!named.length) limit ??= "an undefined fragment";
      for (const fragment of named) collect(kind, fragment, visited);
    }
  }

  for (const definition of tree.definitions)
    if (definition.operation) collect(definition.operation, definition, new Set());
  return { fields: [...fields], limit };
}

for (let made = 0; made < count; made++) {
  const source = made % 2 ? damage(document()) : document();
  console.log(JSON.stringify({ source, ...judge(source) }));
}
