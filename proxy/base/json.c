#include "proxy/base/json.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    NUMBER_SIZE = 32
};

void json_free(cJSON **json)
{
    cJSON_Delete(*json);
    *json = NULL;
}

/* Fifteen digits give back what was parsed from as many, and seventeen any double. */
static void append_number(struct buffer *out, double number)
{
    char text[NUMBER_SIZE];
    (void)snprintf(text, sizeof text, "%.15g", number);
    if (strtod(text, NULL) != number)
        (void)snprintf(text, sizeof text, "%.17g", number);
    buffer_append_text(out, isfinite(number) ? text : "null");
}

/* cJSON has bounded the depth of whatever it parsed. */
void json_tree(struct json_writer *json, const char *key, const cJSON *tree)
{
    bool is_object = cJSON_IsObject(tree);
    if (is_object || cJSON_IsArray(tree)) {
        json_open(json, key, is_object ? '{' : '[');
        for (const cJSON *item = tree->child; item; item = item->next)
            json_tree(json, is_object ? item->string : NULL, item);
        json_close(json, is_object ? '}' : ']');
    } else if (cJSON_IsNumber(tree)) {
        append_number(json_value(json, key), tree->valuedouble);
    } else if (cJSON_IsBool(tree)) {
        json_bool(json, key, cJSON_IsTrue(tree));
    } else {
        json_string(json, key, cJSON_GetStringValue(tree));
    }
}
