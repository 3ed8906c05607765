/* Printing properties for `show` and `list`, as tables or as JSON. */
#pragma once

#include "proxy/admin/describe.h"
#include "proxy/cli/command.h"

/* Prints a line for each, or with --json one object. */
MUST_CHECK bool properties_show(struct call *call, const struct properties *properties);
/* The `run` of a command that shows the record of its type which its operand names. */
MUST_CHECK bool run_show_record(struct call *call);

/*
 * What a `list` command prints: a table, or with --json one array. `columns` are the keys that the
 * table shows, then NULL. JSON has every key. The caller releases the table.
 */
struct table listing_start(struct call *call, const char *const *columns);
void listing_add(struct call *call, struct table *table, const char *const *columns,
                 const struct properties *properties);
MUST_CHECK bool listing_print(struct call *call, const struct table *table);

/*
 * Lists the stored records of a type. `amend`, unless NULL, may change the properties of each, or
 * clear them all to leave it out.
 */
typedef bool properties_amender(struct call *call, const struct home *home,
                                const struct record *record, struct properties *properties);
MUST_CHECK bool listing_print_records(struct call *call, const struct home *home,
                                      const struct record_type *type, const char *const *columns,
                                      properties_amender *amend);
