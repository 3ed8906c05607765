#include "tokenizer/scan/walk.h"

struct walker {
    struct view view;
    walk_visit *visit;
    void *context;
};

struct selector {
    const struct scan_rules *rules;
    const struct hit_search *search;
};

static bool looks_for(const struct scan_rules *rules, const struct matcher_entry *entry)
{
    if (entry->source == VALUE_STAND_IN)
        return rules->guards_stand_ins && (rules->is_unpacked || !rules->watch->awaits_slots);
    return (entry->source != VALUE_ISSUED || rules->guards_issued) &&
           (!entry->is_old || !rules->ignores_old);
}

static void select_hit(void *context, const struct hit *hit)
{
    const struct selector *selector = context;
    if (looks_for(selector->rules, hit->entry))
        selector->search->visit(selector->search->context, hit);
}

static size_t matcher_count(const struct scan_rules *rules)
{
    return watch_count(rules->unfinished) + 2 + watch_count(rules->watch);
}

/* May be NULL. A mask that is under way comes first, so that it goes on as it began. */
static const struct matcher *matcher_at(const struct scan_rules *rules, size_t index)
{
    if (index < watch_count(rules->unfinished))
        return watch_matcher(rules->unfinished, index);
    index -= watch_count(rules->unfinished);
    if (index < 2)
        return index ? rules->own : rules->shared;
    const struct matcher *watched = watch_matcher(rules->watch, index - 2);
    return watched == rules->shared ? NULL : watched;
}

void walk_matchers(const struct scan_rules *rules, const struct hit_search *search)
{
    struct hit_search selecting = *search;
    selecting.visit = select_hit;
    selecting.context = &(struct selector){rules, search};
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

bool walk_has_numbers(const struct scan_rules *rules)
{
    bool found = false;
    for (size_t i = 0; i < matcher_count(rules); i++)
        found |= matcher_has_numbers(matcher_at(rules, i));
    return found;
}

static void pass_on(void *context, const struct hit *hit)
{
    const struct walker *walker = context;
    walker->visit(walker->context, &walker->view, hit);
}

bool walk(const struct scan_rules *rules, struct view view, walk_visit *visit, void *context)
{
    struct walker walker = {view, visit, context};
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
