#include "proxy/base/json.h"

void json_free(cJSON **json)
{
    cJSON_Delete(*json);
    *json = NULL;
}
