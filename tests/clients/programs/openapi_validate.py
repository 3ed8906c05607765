"""Reads a document and exchanges as JSON, and prints what openapi-core objects to in each.

It fails if openapi-spec-validator rejects the document.
"""

import json
import sys
from urllib.parse import parse_qsl, urlsplit

from openapi_core import Config, OpenAPI
from openapi_core.testing import MockRequest, MockResponse
from openapi_spec_validator import OpenAPIV30SpecValidator

TEXT_TYPES = ("application/x-pem-file", "application/x-ndjson")


def objections(errors):
    return [f"{error}: {error.__cause__}" for error in errors]


def judge(api, request, response):
    target = urlsplit(request["target"])
    sent = MockRequest(
        "http://console.test",
        request["method"],
        target.path,
        args=parse_qsl(target.query),
        headers=request["headers"],
        data=request["body"].encode(),
    )
    media_type = response["headers"].get("Content-Type", "")
    got = MockResponse(
        response["body"].encode(), response["status"], response["headers"], media_type
    )
    return {
        "request": objections(api.request_validator.iter_errors(sent)),
        "response": objections(api.response_validator.iter_errors(sent, got)),
    }


def main():
    given = json.load(sys.stdin)
    OpenAPIV30SpecValidator(given["document"]).validate()
    readers = {"application/problem+json": json.loads} | dict.fromkeys(TEXT_TYPES, bytes.decode)
    api = OpenAPI.from_dict(given["document"], Config(extra_media_type_deserializers=readers))
    json.dump([judge(api, **exchange) for exchange in given["exchanges"]], sys.stdout)


main()
