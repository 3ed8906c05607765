#include "proxy/policy/snapshot/tokens.h"

#include <stdlib.h>
#include <string.h>

#include "proxy/policy/kind/minter.h"
#include "proxy/policy/snapshot/tables.h"

const struct tokens *tokens_find(const struct snapshot *snapshot, const struct record *secret)
{
    for (size_t i = 0; i < snapshot->token_count; i++) {
        if (strcmp(snapshot->tokens[i].record->record.uid, secret->uid) == 0)
            return &snapshot->tokens[i];
    }
    return NULL;
}

/* The latest first. */
static bool open_list(const struct secret_record *record, const struct master_key *key,
                      const struct text_list *sealed, struct secret **values, size_t limit,
                      struct error *error)
{
    for (size_t i = 0; i < sealed->count && i < limit; i++) {
        values[i] = minted_open(record, key, sealed->items[sealed->count - 1 - i], error);
        if (!values[i])
            return false;
    }
    return true;
}

static void locate_stand_in(struct tokens *tokens, const struct minter *minter)
{
    const char *url = minter->stand_in_url ? minter->stand_in_url(tokens->record) : NULL;
    struct slice authority;
    struct slice target;
    if (url && url_parse(slice_of(url), &tokens->stand_in, &authority, &target))
        tokens->stand_in_path = slice_cut(&target, '?');
}

bool tokens_load(struct snapshot *snapshot, const struct master_key *key, struct error *error)
{
    const struct secret_records *records = &snapshot->secret_records;
    snapshot->tokens = calloc(records->count + 1, sizeof *snapshot->tokens);
    if (!snapshot->tokens)
        return error_set(error, "out of memory");
    for (size_t i = 0; i < records->count; i++) {
        const struct secret_record *record = &records->items[i];
        const struct minter *minter = kind_of(record)->minter;
        if (!minter)
            continue;
        struct tokens *tokens = &snapshot->tokens[snapshot->token_count++];
        tokens->record = record;
        locate_stand_in(tokens, minter);
        if (!open_list(record, key, &record->minted.tokens, tokens->access_tokens,
                       MINTED_TOKENS_KEPT, error) ||
            !open_list(record, key, &record->minted.refresh_tokens, tokens->refresh_tokens,
                       MINTED_REFRESH_TOKENS_KEPT, error))
            return false;
    }
    return true;
}

void tokens_release(struct snapshot *snapshot)
{
    for (size_t i = 0; i < snapshot->token_count; i++) {
        struct tokens *tokens = &snapshot->tokens[i];
        for (size_t j = 0; j < MINTED_TOKENS_KEPT; j++)
            secret_free(&tokens->access_tokens[j]);
        for (size_t j = 0; j < MINTED_REFRESH_TOKENS_KEPT; j++)
            secret_free(&tokens->refresh_tokens[j]);
    }
    free(snapshot->tokens);
}
