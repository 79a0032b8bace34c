"""Every option of the command.

To add one, add a field. It becomes a flag (`--top-p`), a variable (`XTML_TOP_P`), a key of the
--config file and an entry in --help.
"""

from __future__ import annotations

from typing import Annotated, ClassVar, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    model_validator,
)

from gateway.config import validators
from gateway.config.addresses import is_loopback
from gateway.config.groups import Group


def _choice(given: object) -> object:
    """Normalises the spelling of a choice, so that `Least_Loaded` means `least-loaded`."""
    return field_named(given).replace("_", "-") if isinstance(given, str) else given


def _field(given: object) -> object:
    """The same for a choice that is the name of a field."""
    return field_named(given) if isinstance(given, str) else given


Key = Annotated[str, AfterValidator(validators.api_key)]
_Host = Annotated[str, AfterValidator(lambda host: host.strip("[]"))]
_NonBlankPath = Annotated[str, AfterValidator(validators.non_blank_path)]
_WorkerUrl = Annotated[str, AfterValidator(validators.worker_url)]
_Service = Annotated[str, AfterValidator(validators.kubernetes_service)]
_Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]
_Engine = Literal[
    "vllm", "vllm-completions", "vllm-rust", "vllm-rust-completions", "sglang", "tensorrt-llm"
]
_CHECKS = ConfigDict(extra="forbid", frozen=True, str_strip_whitespace=True, allow_inf_nan=False)


class ModelSettings(BaseModel):
    """The options of one model that rendering its prompts and parsing its replies need."""

    model_config = _CHECKS

    model: str = Group.MODEL.option(
        ...,
        "The model's folder, or its Hugging Face hub id. No code from it is run.",
        metavar="FOLDER|HUB_ID",
        min_length=1,
    )
    revision: Annotated[str, AfterValidator(validators.revision)] | None = Group.MODEL.option(
        None,
        "The commit, tag or branch of a hub id. Give a full commit hash, so that every replica "
        "loads the same files. Default: main.",
        metavar="COMMIT|TAG|BRANCH",
    )
    family: str | None = Group.MODEL.option(
        None,
        "The model's family, which decides its prompt and output formats. Default: detected from "
        "its config.json and its chat template.",
        metavar="NAME",
    )
    chat_template: str | None = Group.MODEL.option(
        None, "A Jinja chat template to use in place of the model's own.", metavar="FILE"
    )
    reasoning_parser: str | None = Group.MODEL.option(
        None,
        "How the model marks its reasoning: a parser's name in vLLM, SGLang or Dynamo, or basic, "
        "or none. Default: detected.",
        metavar="NAME",
    )
    tool_call_parser: str | None = Group.MODEL.option(
        None,
        "How the model writes tool calls: a parser's name in vLLM, SGLang or Dynamo, or none. "
        "Default: detected.",
        metavar="NAME",
    )
    served_model_name: str | None = Group.MODEL.option(
        None,
        "The model name that clients ask for. Default: the hub id, or the folder's name.",
        metavar="NAME",
    )
    reasoning_effort: Annotated[_Effort, BeforeValidator(_choice)] | None = Group.GENERATION.option(
        None,
        "How hard the model thinks when a request does not say. With none, it does not think. "
        "Default: the family's.",
    )
    max_tokens: int | None = Group.GENERATION.option(
        None,
        "The most output tokens for a request that sets no limit. Default: the rest of the "
        "context window.",
        ge=1,
    )
    thinking_budget: int | None = Group.GENERATION.option(
        None,
        "The most reasoning tokens for a request that sets no budget. Default: no limit.",
        ge=0,
    )
    repetition_limit: Annotated[int, AfterValidator(validators.repetition_limit)] = (
        Group.GENERATION.option(
            32_768,
            "End a reply that has been repeating itself for this many tokens. "
            "Give 256 or more, or 0 to turn the guard off.",
        )
    )
    vendor_strict: bool = Group.MODEL.option(
        False,
        "Refuse requests and count prompt tokens as the model vendor's own API does, in order to "
        "pass its verifier.",
    )
    temperature: float | None = Group.SAMPLING.option(
        None,
        "How random the sampling is, from 0 (always the likeliest token) to 2. Default: the "
        "model's own, or else 1.",
        ge=0,
        le=2,
    )
    top_p: float | None = Group.SAMPLING.option(
        None,
        "Sample only from the likeliest tokens whose probabilities add up to this, at most 1. "
        "Default: the model's own, or else 1.",
        gt=0,
        le=1,
    )
    top_k: int | None = Group.SAMPLING.option(
        None,
        "Sample only from this many of the likeliest tokens. Default: the model's own, or else "
        "no limit.",
        ge=-1,
        lt=2**31,
    )
    min_p: float | None = Group.SAMPLING.option(
        None,
        "Skip tokens whose probability is below this fraction of the likeliest token's. Default: "
        "the model's own, or else 0.",
        ge=0,
        le=1,
    )
    presence_penalty: float | None = Group.SAMPLING.option(
        None,
        "Subtract this, from -2 to 2, from the logit of each token that is already in the "
        "output. Default: the model's own, or else 0.",
        ge=-2,
        le=2,
    )
    frequency_penalty: float | None = Group.SAMPLING.option(
        None,
        "Subtract this, from -2 to 2, from a token's logit for each time that it is in the "
        "output. Default: the model's own, or else 0.",
        ge=-2,
        le=2,
    )
    repetition_penalty: float | None = Group.SAMPLING.option(
        None,
        "Values above 1, up to 2, discourage tokens that are in the prompt or the output. "
        "Default: the model's own, or else 1.",
        gt=0,
        le=2,
    )
    prompt_cache_mb: int = Group.MODEL.option(
        24, "The memory for caching text that was already tokenized.", ge=0
    )
    max_images: int = Group.IMAGES.option(
        256, "The most images that one request may hold. 0 turns images off.", ge=0
    )
    max_image_mb: int = Group.IMAGES.option(
        20, "The size of the largest image file that is accepted.", ge=1
    )
    max_image_megapixels: float = Group.IMAGES.option(
        64, "The area of the largest image that is accepted.", gt=0, le=89
    )


class PoolSettings(ModelSettings):
    """The options of one model and its workers."""

    has_built_in_worker: ClassVar[bool] = False

    task: Annotated[Literal["generate", "embed"], BeforeValidator(_choice)] = Group.MODEL.option(
        "generate",
        "What the model does. With embed, it serves /v1/embeddings and /v1/rerank through its "
        "workers, and none of its files is read.",
    )
    model_alias: list[Annotated[str, Field(min_length=1)]] = Group.MODEL.option(
        [],
        "Another name that clients may use for the model. A * matches anything, as in claude-*.",
        metavar="PATTERN",
    )
    adapter: str | None = Group.MODEL.option(
        None,
        "The LoRA adapter that answers under the model's name and aliases, as the workers list it. "
        "Default: the base weights answer, and each adapter has its own name.",
        metavar="NAME",
        min_length=1,
    )
    backend: list[_WorkerUrl] = Group.WORKERS.option(
        [],
        "The URL of a vLLM, SGLang or TensorRT-LLM worker. With no workers, the gateway runs a "
        "small model itself, on the CPU.",
        metavar="URL",
    )
    kubernetes_service: _Service | None = Group.WORKERS.option(
        None,
        "A Kubernetes Service whose ready endpoints are the workers. If each pod has several "
        "workers, list their ports with commas between them.",
        metavar="[NAMESPACE/]NAME[:PORT,...]",
    )
    prefill_backend: list[_WorkerUrl] = Group.WORKERS.option(
        [],
        "The URL of a vLLM or SGLang worker that only computes prompts. The workers of --backend "
        "and --kubernetes-service are then the decode workers.",
        metavar="URL",
    )
    prefill_kubernetes_service: _Service | None = Group.WORKERS.option(
        None,
        "A Kubernetes Service whose ready endpoints are the prefill workers.",
        metavar="[NAMESPACE/]NAME[:PORT,...]",
    )
    engine: Annotated[_Engine, BeforeValidator(_choice)] | None = Group.WORKERS.option(
        None,
        "The workers' engine, if a proxy or an inference gateway hides it: vllm, vllm-rust, sglang "
        "or tensorrt-llm. For a vLLM without its generate route, give vllm-completions or "
        "vllm-rust-completions. Default: detected for each worker.",
        metavar="NAME",
    )
    backend_model: Annotated[str, AfterValidator(validators.unquoted)] | None = (
        Group.WORKERS.option(
            None,
            "With --engine, the model name to send to the workers. Default: the served name.",
            metavar="NAME",
            min_length=1,
        )
    )
    backend_api_key: Key | None = Group.WORKERS.option(
        None, "The API key that the gateway sends to the workers.", metavar="KEY"
    )
    backend_ca: str | None = Group.WORKERS.option(
        None,
        "The PEM certificate of the authority that signs the workers' certificates. Default: the "
        "system's authorities.",
        metavar="FILE",
    )
    backend_cert: str | None = Group.WORKERS.option(
        None, "The gateway's PEM client certificate, for workers that ask for one.", metavar="FILE"
    )
    backend_cert_key: str | None = Group.WORKERS.option(
        None, "The private key of --backend-cert, if that file does not hold it.", metavar="FILE"
    )
    routing: Annotated[Literal["prefix", "least-loaded"], BeforeValidator(_choice)] = (
        Group.WORKERS.option(
            "prefix",
            "How a worker is chosen. prefix keeps a conversation on the worker that has cached it, "
            "and least-loaded takes the least busy one.",
        )
    )
    max_failovers: int = Group.WORKERS.option(
        2, "How many times one reply may move to another worker after a failure.", ge=0
    )
    connect_seconds: float = Group.WORKERS.option(
        5, "How long connecting to a worker may take.", gt=0
    )
    stall_seconds: float = Group.WORKERS.option(
        120,
        "How long a worker may be silent in the middle of a reply before it counts as failed. It "
        "has ten times as long for the first token.",
        gt=0,
    )

    @model_validator(mode="after")
    def _check_certificate(self) -> Self:
        if self.backend_cert_key and not self.backend_cert:
            raise ValueError("--backend-cert-key needs --backend-cert")
        return self

    @model_validator(mode="after")
    def _check_engine(self) -> Self:
        if self.backend_model and not self.engine:
            raise ValueError("--backend-model needs --engine")
        if self.engine and not self.has_workers:
            raise ValueError("--engine needs --backend or --kubernetes-service")
        return self

    @model_validator(mode="after")
    def _check_split(self) -> Self:
        if self.is_split and not self.has_workers:
            raise ValueError(
                "prefill workers need decode workers: add --backend or --kubernetes-service"
            )
        decode = {*self.backend, self.kubernetes_service}
        for name in filter(None, (*self.prefill_backend, self.prefill_kubernetes_service)):
            if name in decode:
                raise ValueError(f"{name} is listed for both prefill and decode. Give it one role")
        return self

    @model_validator(mode="after")
    def _check_task(self) -> Self:
        if self.embeds and not self.has_workers:
            raise ValueError(
                "--task embed needs --backend or --kubernetes-service, since the built-in CPU "
                "worker only generates"
            )
        if self.embeds and self.is_split:
            raise ValueError("--task embed takes no prefill workers, since it decodes nothing")
        return self

    @property
    def embeds(self) -> bool:
        return self.task == "embed"

    @property
    def has_workers(self) -> bool:
        return bool(self.backend or self.kubernetes_service)

    @property
    def is_split(self) -> bool:
        return bool(self.prefill_backend or self.prefill_kubernetes_service)

    def workers_of(self, role: str | None) -> tuple[set[str], str | None]:
        """The URLs and the Service of the prefill workers, or of the others."""
        if role == "prefill":
            return set(self.prefill_backend), self.prefill_kubernetes_service
        return set(self.backend), self.kubernetes_service


class ServerSettings(BaseModel):
    """The options that all the models of a gateway share."""

    model_config = _CHECKS

    host: _Host = Group.SERVER.option(
        "127.0.0.1",
        "The address to listen on. Any but a loopback address needs an API key or --no-auth.",
        metavar="ADDRESS",
    )
    port: int = Group.SERVER.option(
        8000, "The port to listen on. With 0, a free one is chosen.", ge=0, le=65535
    )
    metrics_port: int | None = Group.SERVER.option(
        None,
        "A second port on --host, which serves only /metrics and needs no API key. Default: none.",
        ge=1,
        le=65535,
    )
    api_key: list[Key] = Group.ACCESS.option(
        [], "An API key that clients must send.", metavar="KEY"
    )
    named_key: list[Annotated[str, AfterValidator(validators.named_key)]] = Group.ACCESS.option(
        [], "An API key, with the name that logs and metrics show for it.", metavar="NAME=KEY"
    )
    key_file: _NonBlankPath | None = Group.ACCESS.option(
        None,
        "A YAML file of named API keys and their limits. It is read again when it changes.",
        metavar="FILE",
    )
    requests_per_minute: int | None = Group.ACCESS.option(
        None, "The most requests that each key may send in a minute. Default: no limit.", ge=1
    )
    tokens_per_minute: int | None = Group.ACCESS.option(
        None,
        "The most prompt and output tokens that each key may use in a minute. Default: no limit.",
        ge=1,
    )
    isolate_caches: bool | None = Group.ACCESS.option(
        None,
        "Give each key its own prefix cache at the workers, so that it cannot tell what another "
        "has sent. Default: on with a key file or several keys.",
    )
    tls_cert: _NonBlankPath | None = Group.SERVER.option(
        None, "Serve HTTPS with this PEM certificate.", metavar="FILE"
    )
    tls_key: str | None = Group.SERVER.option(
        None, "The private key of --tls-cert, if that file does not hold it.", metavar="FILE"
    )
    tls_client_ca: _NonBlankPath | None = Group.SERVER.option(
        None,
        "Accept only clients whose certificate is signed by the authority in this PEM file.",
        metavar="FILE",
    )
    no_auth: bool = Group.ACCESS.option(
        False,
        "Serve other machines without an API key. Use it only if something else guards the "
        "gateway.",
    )
    allow_origin: list[Annotated[str, AfterValidator(validators.origin)]] = Group.ACCESS.option(
        [],
        "A site whose pages may call the API, such as https://app.example.com, or * for all.",
        metavar="ORIGIN",
    )
    keep_alive_seconds: float = Group.LIMITS.option(
        10, "Send a keep-alive on a stream that has been silent for this long.", gt=0
    )
    stream_interval: Annotated[
        Literal["auto"] | int, BeforeValidator(validators.stream_interval)
    ] = Group.LIMITS.option(
        "auto",
        "How many tokens a streaming client gets in each update after the first. With auto, it "
        "gets each token as it comes until the gateway is busy, and then an update about every "
        "200 ms.",
        metavar="auto|TOKENS",
    )
    slow_client_seconds: float = Group.LIMITS.option(
        60,
        "Disconnect a client that has stopped reading, or sending its body, for this long.",
        gt=0,
    )
    max_in_flight: int = Group.LIMITS.option(
        8192, "The most requests that are served at once. Further ones wait in a queue.", ge=1
    )
    memory_budget_mb: int | None = Group.LIMITS.option(
        None,
        "The memory that all requests may hold together. Default: 40% of the container's limit, "
        "and at most 2 GB.",
        ge=1,
    )
    max_queued: int = Group.LIMITS.option(
        1024, "The most requests that may wait in the queue. Further ones are refused.", ge=0
    )
    queue_seconds: float = Group.LIMITS.option(
        30, "How long a request may wait in the queue before it is refused.", gt=0
    )
    drain_delay_seconds: int = Group.SERVER.option(
        3,
        "How many whole seconds to go on accepting requests after SIGTERM, while load balancers "
        "catch up.",
        ge=0,
    )
    drain_seconds: float = Group.SERVER.option(
        900, "How long the replies under way have to finish at shutdown.", ge=0, le=86_400
    )
    no_request_log: bool = Group.SERVER.option(
        False, "Do not write a JSON line to standard output for each request."
    )
    reasoning_field: Annotated[
        Literal["reasoning_content", "reasoning"], BeforeValidator(_field)
    ] = Group.GENERATION.option(
        "reasoning_content",
        "The field of a Chat Completions reply that holds the reasoning. vLLM calls it reasoning.",
    )
    always_summarize: bool = Group.GENERATION.option(
        False,
        "On the Responses API, send reasoning as a summary even if the request asks for none. "
        "Many clients show reasoning only in that form.",
    )
    max_body_mb: int = Group.LIMITS.option(
        64, "The size of the largest request body that is accepted.", ge=1
    )
    image_host: list[Annotated[str, AfterValidator(validators.image_host)]] = Group.IMAGES.option(
        [],
        "A host that images and files may be fetched from, written as HOST, *.DOMAIN or HOST:PORT. "
        "Default: nothing is fetched.",
        metavar="HOST",
    )
    image_seconds: float = Group.IMAGES.option(
        20,
        "How long fetching a request's images, or its files, may take. Decoding the images may "
        "take as long again.",
        gt=0,
    )
    max_file_mb: int = Group.IMAGES.option(
        32, "The size of the largest PDF or text file that is read.", ge=1
    )
    max_pdf_pages: int = Group.IMAGES.option(500, "The most pages that a PDF may have.", ge=1)
    pdf_seconds: int = Group.IMAGES.option(
        20, "How much CPU time extracting the text of one PDF may take.", ge=1, le=3600
    )
    store: Annotated[str, AfterValidator(validators.store_url)] | None = Group.STORAGE.option(
        None,
        "Where the Responses API stores responses: sqlite:///PATH, valkey://HOST:PORT, "
        "redis://HOST:PORT, unix://PATH or none. Default: a SQLite file in your data folder.",
        metavar="URL",
    )
    store_days: float = Group.STORAGE.option(
        30, "How long a stored response is kept.", gt=0, le=36_500
    )
    store_mb: int | None = Group.STORAGE.option(
        None,
        "The space that stored responses may take. Default: half of what its disk could give a "
        "SQLite file, or what Valkey's maxmemory leaves.",
        ge=1,
    )
    store_key_share: float = Group.STORAGE.option(
        0.5, "The fraction of the store that one key may use, where there are several.", gt=0, le=1
    )
    history_cache_mb: int = Group.STORAGE.option(
        64,
        "The memory for caching the history hashes of stored responses, which saves hashing a "
        "conversation again on each turn.",
        ge=0,
    )
    no_turn_memory: bool = Group.STORAGE.option(
        False,
        "Turn off turn memory, which restores the reasoning that clients drop from earlier turns.",
    )
    turn_memory_mb: int = Group.STORAGE.option(
        256, "The space for the turns that turn memory keeps.", ge=1
    )
    turn_memory_hours: float = Group.STORAGE.option(
        24, "How long turn memory keeps a turn.", gt=0, le=876_000
    )

    @property
    def has_keys(self) -> bool:
        return bool(self.api_key or self.named_key or self.key_file)

    @property
    def salts_caches(self) -> bool:
        """Whether each key has its own prefix cache. A shared one reveals others' prompts."""
        if self.isolate_caches is not None:
            return self.isolate_caches
        return bool(self.key_file) or len(self.api_key) + len(self.named_key) > 1

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.tls_key or self.tls_client_ca) and not self.tls_cert:
            raise ValueError("--tls-key and --tls-client-ca need --tls-cert")
        if self.metrics_port == self.port:
            raise ValueError("--metrics-port must differ from --port")
        if self.isolate_caches and not self.has_keys:
            raise ValueError("--isolate-caches needs keys to tell callers apart")
        if not (self.has_keys or self.no_auth or is_loopback(self.host)):
            raise ValueError(
                f"--host {self.host} can be reached from other machines: add --api-key KEY, "
                "or --no-auth if something else guards it"
            )
        return self


class Settings(ServerSettings, PoolSettings):
    """Every option of `serve`."""


def flag(field: str) -> str:
    return f"--{field.replace('_', '-')}"


def variable(field: str) -> str:
    return f"XTML_{field.upper()}"


def field_named(written: str) -> str:
    """Returns the field that a spelling means: `top_p` for `--Top-P`, `top-p` or `top p`."""
    return "_".join(written.lower().replace("-", " ").split())


def problem_in(error: ValidationError) -> tuple[str, str]:
    """Returns the first field at fault, if any, and what is wrong. The value may be a secret."""
    first = error.errors()[0]
    problem = first["msg"].removeprefix("Value error, ")
    if validators.is_quoted(first["input"]) and "quotes" not in problem:
        problem = validators.QUOTED
    return str(next(iter(first["loc"]), "")), problem
