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

void walk_matchers(const struct scan_rules *rules, const struct hit_search *search)
{
    struct hit_search selecting = *search;
    selecting.visit = select_hit;
    selecting.context = &(struct selector){rules, search};
    matcher_search(rules->shared, &selecting);
    matcher_search(rules->own, &selecting);
    for (size_t i = 0; i < watch_count(rules->watch); i++) {
        /* Until the policy changes, the watch has the index that the scan began with. */
        if (watch_matcher(rules->watch, i) != rules->shared)
            matcher_search(watch_matcher(rules->watch, i), &selecting);
    }
}

struct runs_filter walk_filter(const struct scan_rules *rules)
{
    struct runs_filter filter =
        runs_filter_join(matcher_filter(rules->shared), matcher_filter(rules->own));
    for (size_t i = 0; i < watch_count(rules->watch); i++)
        filter = runs_filter_join(filter, matcher_filter(watch_matcher(rules->watch, i)));
    return filter;
}

bool walk_has_numbers(const struct scan_rules *rules)
{
    bool found = matcher_has_numbers(rules->shared) || matcher_has_numbers(rules->own);
    for (size_t i = 0; i < watch_count(rules->watch); i++)
        found |= matcher_has_numbers(watch_matcher(rules->watch, i));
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
