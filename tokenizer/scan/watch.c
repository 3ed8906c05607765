#include "tokenizer/scan/watch.h"

#include <stdlib.h>
#include <string.h>

struct copy {
    char *name, *placeholder;
    struct secret *value;
};

struct watchlist {
    struct matcher *matcher;
    size_t count;
    struct copy copies[];
};

static bool copy_entry(const struct matcher_entry *entry, struct copy *copy,
                       struct matcher_entry *copied)
{
    copy->name = strdup(entry->name);
    copy->placeholder = strndup(entry->placeholder.length ? entry->placeholder.data : "",
                                entry->placeholder.length);
    copy->value = secret_retain(entry->value);
    *copied = *entry;
    copied->name = copy->name;
    copied->value = copy->value;
    copied->placeholder.data = copy->placeholder;
    return copy->name && copy->placeholder && copy->value;
}

static void watchlist_free(struct watchlist *list)
{
    matcher_free(&list->matcher);
    for (size_t i = 0; i < list->count; i++) {
        free(list->copies[i].name);
        free(list->copies[i].placeholder);
        secret_free(&list->copies[i].value);
    }
    free(list);
}

static struct watchlist *watchlist_new(const struct matcher_entry *entries, size_t count,
                                       enum matcher_scope scope)
{
    struct watchlist *list = calloc(1, sizeof *list + count * sizeof *list->copies);
    if (!list)
        return NULL;
    list->count = count;

    struct matcher_entry *copied = calloc(count + 1, sizeof *copied);
    bool complete = copied != NULL;
    for (size_t i = 0; complete && i < count; i++)
        complete = copy_entry(&entries[i], &list->copies[i], &copied[i]);
    list->matcher = complete ? matcher_new(copied, count, scope) : NULL;
    free(copied);
    if (list->matcher)
        return list;
    watchlist_free(list);
    return NULL;
}

bool watch_add(struct watch *watch, const struct matcher_entry *entries, size_t count,
               enum matcher_scope scope)
{
    struct watchlist **lists =
        reallocarray(watch->lists, watch->count + 1, sizeof(struct watchlist *));
    if (!lists)
        return false;
    watch->lists = lists;
    lists[watch->count] = watchlist_new(entries, count, scope);
    if (!lists[watch->count])
        return false;
    watch->count++;
    return true;
}

bool watch_has(const struct watch *watch, const struct secret *value)
{
    for (size_t i = 0; i < watch->count; i++) {
        for (size_t j = 0; j < watch->lists[i]->count; j++) {
            if (secret_equal(watch->lists[i]->copies[j].value, value))
                return true;
        }
    }
    return false;
}

void watch_release(struct watch *watch)
{
    for (size_t i = 0; i < watch->count; i++)
        watchlist_free(watch->lists[i]);
    free(watch->lists);
    *watch = (struct watch){0};
}

size_t watch_count(const struct watch *watch)
{
    return watch ? 1 + watch->count : 0;
}

const struct matcher *watch_matcher(const struct watch *watch, size_t index)
{
    if (index)
        return watch->lists[index - 1]->matcher;
    return watch->shared ? *watch->shared : NULL;
}
