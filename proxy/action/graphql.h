/*
 * GraphQL over HTTP: query:FIELD, mutation:FIELD and subscription:FIELD for each root field, and
 * push: or delete: for a forge's mutations of refs.
 *
 * graphql.c chooses what to read. A form stream and a JSON stream find a request's parameters, and
 * graphql_request.c judges them. graphql_document.c reads the document, with the lexer below it and
 * graphql_fields.c beside it. graphql_refs.c finds the refs, among what graphql_values.c has kept.
 */
#pragma once

#include "proxy/action/inspector.h"

extern const struct inspector graphql_inspector;
