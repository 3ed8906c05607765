#include "proxy/policy/model/places.h"

#include "tokenizer/base/encode.h"
#include "tokenizer/base/json_locate.h"

struct place_search {
    enum swap_site site;
    struct slice whole; /* what offsets count from */
    place_visitor *visit;
    void *context;
    struct buffer *scratch;
};

/* The content is in the scratch buffer. */
static void report(struct place_search *search, struct slice written, bool usable)
{
    struct place place = {.at = {.site = search->site,
                                 .offset = (size_t)(written.data - search->whole.data),
                                 .length = written.length}};
    if (usable && !search->scratch->failed)
        place.content = buffer_view(search->scratch);
    search->visit(search->context, &place);
}

static struct slice unescape(struct place_search *search, struct slice written)
{
    buffer_clear(search->scratch);
    percent_decode(search->scratch, written);
    return buffer_view(search->scratch);
}

static void visit_parameters(struct place_search *search, struct slice rest, struct slice wanted)
{
    struct field parameter;
    while (slot_next_parameter(&rest, &parameter)) {
        struct slice name = unescape(search, parameter.name);
        bool exact = slice_equal(name, wanted);
        /* Many frameworks read `key[]` and `key[0]` as values of `key`. */
        bool alike = exact || slice_equal_nocase(name, wanted) ||
                     slice_equal_nocase(slice_cut(&name, '['), wanted);
        if (alike || search->scratch->failed) {
            unescape(search, parameter.value);
            report(search, parameter.value, exact);
        }
    }
}

static void visit_json_value(void *context, struct slice value, bool exact)
{
    struct place_search *search = context;
    buffer_clear(search->scratch);
    report(search, value, exact && json_unquote(search->scratch, value));
}

bool places_visit(const struct slot *slot, const struct swap_message *message, place_visitor *visit,
                  void *context)
{
    struct slice whole = slot_is_in_content(slot) ? message->body : message->target;
    SCOPED(buffer_release) struct buffer scratch = BUFFER_UP_TO(whole.length);
    struct place_search search = {SWAP_TARGET, whole, visit, context, &scratch};
    struct slice query = message->target;
    struct slice path = slice_cut(&query, '?');
    struct slice found;

    switch (slot->kind) {
    case SLOT_HEADER:
        break;
    case SLOT_QUERY:
        visit_parameters(&search, query, slot->name);
        break;
    case SLOT_PATH:
        if (slot_locate_in_path(slot, path, &found)) {
            unescape(&search, found);
            report(&search, found, true);
        }
        break;
    case SLOT_FORM:
        search.site = SWAP_FORM;
        visit_parameters(&search, whole, slot->name);
        break;
    case SLOT_JSON:
    case SLOT_WEBSOCKET:
        search.site = SWAP_JSON;
        return json_locate(whole, slot->name, visit_json_value, &search);
    }
    return true;
}
