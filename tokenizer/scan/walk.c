#include "tokenizer/scan/walk.h"

struct walker {
    struct view view;
    walk_visit *visit;
    void *context;
};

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
        matcher_search(rules->shared, &search);
        matcher_search(rules->own, &search);
    }
    bool failed = walker.view.failed;
    view_release(&walker.view);
    return !failed;
}

struct form_place walk_source_place(const struct view *view, struct form_place place)
{
    return (struct form_place){view->spans[place.start].start, view->spans[place.end - 1].end};
}
