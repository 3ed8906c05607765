#!/bin/sh
# Usage: issue-agents.sh COUNT PROXY URL
# Starts COUNT agents, each of which calls URL with API_KEY, and then ends them all. It has only
# curl, the API's address in $SERVER and an issuer's token in $TOKEN.
set -eu
count=$1 proxy=$2 url=$3

# The token goes in by stdin, so that it is in no argument list.
api() {
    path=$1
    shift
    echo "Authorization: Bearer $TOKEN" | curl -sS --fail-with-body -H @- "$SERVER/v1/$path" "$@"
}

api ca -o ca.pem

number=0
while [ $((number += 1)) -le "$count" ]; do
    api agents -o /dev/null -d '{"name": "job-'$number'", "secrets": ["API_KEY"], "ttl": "1h"}'
    variables=$(api "agents/job-$number/env?proxy=$proxy&format=shell")
    (
        eval "$variables"
        curl -sS --fail -o /dev/null --cacert ca.pem -H "Authorization: Bearer $API_KEY" "$url"
    )
done

number=0
while [ $((number += 1)) -le "$count" ]; do
    api "agents/job-$number" -X DELETE
done
