#include "proxy/policy/model/secret_record.h" // FORWARD
