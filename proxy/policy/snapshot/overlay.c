#include "proxy/policy/snapshot/overlay.h"

#include <stdlib.h>

void overlay_release(struct overlay *overlay)
{
    text_list_clear(&overlay->preset_rules);
    for (size_t i = 0; i < overlay->vendor_count; i++) {
        free(overlay->vendors[i].preset);
        text_list_clear(&overlay->vendors[i].hosts);
        text_list_clear(&overlay->vendors[i].rules);
        free(overlay->vendors[i].login_path);
        minting_list_release(&overlay->vendors[i].minting);
    }
    text_list_clear(&overlay->uploads);
    free(overlay->agent);
    secret_records_release(&overlay->secrets);
    text_list_clear(&overlay->grants);
    rule_records_release(&overlay->rules);
    capture_records_release(&overlay->captures);
    free(overlay->login_holder);
    text_list_clear(&overlay->quiet);
    text_list_clear(&overlay->actions);
    *overlay = (struct overlay){0};
}

bool overlay_find_preset(const struct overlay *overlay, const struct destination *destination,
                         char name[static RECORD_NAME_LENGTH_MAX + 1])
{
    for (size_t i = 0; overlay && i < overlay->preset_rules.count; i++) {
        struct slice rule = slice_of(overlay->preset_rules.items[i]);
        struct slice preset = slice_cut(&rule, ' ');
        struct pattern pattern;
        if (pattern_parse(rule, PATTERN_ALLOW, &pattern, ERROR_IGNORED) &&
            pattern_covers(&pattern, destination))
            return slice_to_string(preset, name, RECORD_NAME_LENGTH_MAX + 1);
    }
    return false;
}

bool overlay_is_quiet(const struct overlay *overlay, const struct destination *destination,
                      struct slice target)
{
    for (size_t i = 0; overlay && i < overlay->quiet.count; i++) {
        struct pattern pattern;
        if (pattern_parse(slice_of(overlay->quiet.items[i]), PATTERN_DENY, &pattern,
                          ERROR_IGNORED) &&
            pattern_matches(&pattern, destination, target))
            return true;
    }
    return false;
}

bool overlay_has_capture(const struct overlay *overlay, const struct capture_record *stored)
{
    for (size_t i = 0; overlay && i < overlay->captures.count; i++) {
        struct capture_record own = overlay->captures.items[i];
        own.agent = stored->agent;
        if (capture_record_same(&own, stored))
            return true;
    }
    return false;
}
