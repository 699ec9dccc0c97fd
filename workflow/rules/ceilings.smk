rule ceilings:
    input:
        DEVICES,
        PIPELINE.settings("ceilings"),
    output:
        f"{DEVICE}/ceilings.parquet",
    log:
        f"{RESULTS}/logs/{{device}}/ceilings.log",
    threads: timing_threads
    shell:
        "{STAGE} --log={log:q} ceilings {wildcards.device}"
