#include "tokenizer/scan/watch.h"

#include <stdlib.h>
#include <string.h>

#include "tokenizer/scan/internal.h"

struct watch_copy {
    char *name, *placeholder;
    struct secret *value;
};

struct watchlist {
    struct matcher *matcher;
    size_t count;
    struct watch_copy copies[];
};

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
    for (size_t i = 0; complete && i < count; i++) {
        struct watch_copy *copy = &list->copies[i];
        struct slice placeholder = entries[i].placeholder;
        copied[i] = entries[i];
        copied[i].name = copy->name = strdup(entries[i].name);
        copied[i].value = copy->value = secret_retain(entries[i].value);
        copy->placeholder = strndup(placeholder.length ? placeholder.data : "", placeholder.length);
        copied[i].placeholder.data = copy->placeholder;
        complete = copy->name && copy->placeholder && copy->value;
    }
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

static size_t list_count(const struct watch *watch)
{
    return watch ? watch->count : 0;
}

struct view_walker {
    struct view view;
    walk_visit *visit;
    void *context;
};

struct hit_selector {
    const struct scan_rules *rules;
    const struct hit_search *search;
};

static bool looks_for(const struct scan_rules *rules, const struct matcher_entry *entry)
{
    if (entry->source == VALUE_SUBSTITUTE)
        return rules->guards_substitutes && (rules->is_unpacked || !rules->watch->awaits_slots);
    return (entry->source != VALUE_ISSUED || rules->guards_issued) &&
           (!entry->is_old || !rules->ignores_old);
}

static void select_hit(void *context, const struct hit *hit)
{
    const struct hit_selector *selector = context;
    if (looks_for(selector->rules, hit->entry))
        selector->search->visit(selector->search->context, hit);
}

static size_t matcher_count(const struct scan_rules *rules)
{
    return 3 + list_count(rules->watch) + list_count(rules->unfinished);
}

/*
 * May be NULL. Where two matchers have one value, the first decides its mask. The present matcher
 * comes last, since it has no placeholder for a value that was rotated during the exchange.
 */
static const struct matcher *matcher_at(const struct scan_rules *rules, size_t index)
{
    const struct watch *watch = rules->watch;
    if (index < 2)
        return index ? rules->own : rules->shared;
    index -= 2;
    if (index < list_count(watch))
        return watch->lists[index]->matcher;
    index -= list_count(watch);
    if (index < list_count(rules->unfinished))
        return rules->unfinished->lists[index]->matcher;
    return watch && watch->shared && *watch->shared != rules->shared ? *watch->shared : NULL;
}

void walk_matchers(const struct scan_rules *rules, const struct hit_search *search)
{
    struct hit_search selecting = *search;
    selecting.visit = select_hit;
    selecting.context = &(struct hit_selector){rules, search};
    for (size_t i = 0; i < matcher_count(rules); i++)
        matcher_search(matcher_at(rules, i), &selecting);
}

struct runs_filter walk_filter(const struct scan_rules *rules)
{
    struct runs_filter filter = runs_filter_narrowest();
    for (size_t i = 0; i < matcher_count(rules); i++)
        filter = runs_filter_join(filter, matcher_filter(matcher_at(rules, i)));
    return filter;
}

static void pass_on(void *context, const struct hit *hit)
{
    const struct view_walker *walker = context;
    walker->visit(walker->context, &walker->view, hit);
}

bool walk(const struct scan_rules *rules, struct view view, walk_visit *visit, void *context)
{
    struct view_walker walker = {view, visit, context};
    for (bool more = !view.failed; more; more = view_peel(&walker.view)) {
        struct hit_search search = {.text = walker.view.text,
                                    .visit = pass_on,
                                    .context = &walker,
                                    .skips_placeholders = walker.view.depth > 0};
        walk_matchers(rules, &search);
        search.nocase = true;
        if (rules->ignores_case)
            walk_matchers(rules, &search);
    }
    bool failed = walker.view.failed;
    view_release(&walker.view);
    return !failed;
}

struct form_place walk_source_place(const struct view *view, struct form_place place)
{
    return (struct form_place){view->spans[place.start].start, view->spans[place.end - 1].end};
}
