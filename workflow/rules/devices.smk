checkpoint devices:
    input:
        PIPELINE.settings("devices"),
    output:
        DEVICES,
    log:
        f"{RESULTS}/logs/devices.log",
    shell:
        "{STAGE} --log={log:q} devices"
