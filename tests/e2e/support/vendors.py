"""Made-up credentials in the shapes that real vendors give theirs."""

import string
import subprocess

from support import random_text

ALNUM = string.ascii_letters + string.digits
URL_SAFE = ALNUM + "-_"


def mixed(length, alphabet=ALNUM):
    return "aZ" + random_text(length - 2, alphabet)


def digits(length):
    return random_text(length, string.digits)


def hexadecimal(length):
    return random_text(length, "0123456789abcdef")


def each_shape():
    """(the name in a finding, a new token) for each shape that coatcheck knows."""
    return [
        ("Anthropic key", f"sk-ant-api03-{mixed(93, URL_SAFE)}AA"),
        ("OpenAI key", f"sk-{mixed(20)}T3BlbkFJ{mixed(20)}"),
        ("OpenAI key", f"sk-proj-{mixed(74, URL_SAFE)}T3BlbkFJ{mixed(74, URL_SAFE)}"),
        ("OpenRouter key", f"sk-or-v1-{hexadecimal(64)}"),
        ("Groq key", f"gsk_{mixed(52)}"),
        ("xAI key", f"xai-{mixed(80)}"),
        ("Perplexity key", f"pplx-{mixed(48)}"),
        ("Hugging Face token", f"hf_{mixed(34, string.ascii_letters)}"),
        *(("GitHub token", f"gh{kind}_{mixed(36)}") for kind in "pousr"),
        ("GitHub token", f"github_pat_{mixed(22)}_{mixed(59)}"),
        *(("GitLab token", f"gl{kind}-{mixed(20, URL_SAFE)}") for kind in ("pat", "dt", "rt")),
        ("GitLab token", f"glptt-{hexadecimal(40)}"),
        ("npm token", f"npm_{mixed(36)}"),
        ("PyPI token", f"pypi-AgEIcHlwaS5vcmc{mixed(300, URL_SAFE)}"),
        ("RubyGems key", f"rubygems_{hexadecimal(48)}"),
        ("Docker token", f"dckr_pat_{mixed(27, URL_SAFE)}"),
        ("Google client secret", f"GOCSPX-{mixed(28, URL_SAFE)}"),
        *(("DigitalOcean token", f"do{kind}_v1_{hexadecimal(64)}") for kind in "por"),
        ("Vault token", f"hvs.{mixed(95, URL_SAFE)}"),
        ("Doppler token", f"dp.pt.{mixed(43)}"),
        ("Pulumi token", f"pul-{hexadecimal(40)}"),
        ("age key", f"AGE-SECRET-KEY-1{random_text(58, 'QPZRY9X8GF2TVDW0S3JN54KHCE6MUA7L')}"),
        ("Slack token", f"xoxb-{digits(12)}-{digits(13)}-{mixed(24)}"),
        ("Slack token", f"xoxp-{digits(12)}-{digits(12)}-{digits(13)}-{hexadecimal(32)}"),
        ("Slack token", f"xapp-1-A{digits(10)}-{digits(13)}-{hexadecimal(64)}"),
        (
            "Slack webhook",
            f"https://hooks.slack.com/services/T{digits(8)}/B{digits(10)}/{mixed(24)}",
        ),
        *(("Stripe key", f"{kind}k_live_{mixed(99)}") for kind in "sr"),
        ("SendGrid key", f"SG.{mixed(22, URL_SAFE)}.{mixed(43, URL_SAFE)}"),
        ("Shopify token", f"shpat_{hexadecimal(32)}"),
        ("Linear key", f"lin_api_{mixed(40)}"),
        ("Notion token", f"ntn_{digits(11)}{mixed(35)}"),
        ("Sentry token", f"sntryu_{hexadecimal(64)}"),
        ("Grafana token", f"glsa_{mixed(32)}_{hexadecimal(8)}"),
        ("coatcheck token", f"coatcheck_op_{hexadecimal(64)}"),
    ]


def github_token():
    return f"ghp_{mixed(36)}"


def openssl(*arguments, stdin=""):
    command = ["openssl", *arguments]
    return subprocess.run(command, input=stdin, capture_output=True, text=True, check=True).stdout


def private_key(algorithm="RSA"):
    curve = ["-pkeyopt", "ec_paramgen_curve:P-256"] if algorithm == "EC" else []
    return openssl("genpkey", "-algorithm", algorithm, *curve)
