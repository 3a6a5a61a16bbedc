"""Valid rank tables of any size, in every schema."""

SCHEMAS = ("legacy", "oldest", "1.0", "1.2", "2.0")


def address(number):
    return f"10.{number >> 16}.{number >> 8 & 255}.{number & 255}"


def rank_table(schema="1.0", servers=2, chips=2):
    ranks = [range(server * chips, (server + 1) * chips) for server in range(servers)]
    if schema == "2.0":
        listed = [_rank(rank, rank % chips) for rank in range(servers * chips)]
        return {"version": schema, "rank_count": len(listed), "rank_list": listed}
    if schema in ("legacy", "oldest"):
        group = _oldest_group(ranks, chips) if schema == "oldest" else _group(ranks, chips)
        group["instance_count"] = str(len(group["instance_list"]))
        return {"status": "completed", "group_count": "1", "group_list": [group]}
    table = {"status": "completed", "version": schema, "server_count": str(servers)}
    table["server_list"] = [
        {"server_id": f"node{n}", "device": [_ranked(schema, rank, chips) for rank in own]}
        for n, own in enumerate(ranks)
    ]
    if schema == "1.2":
        names = [{"server_id": f"node{n}"} for n in range(servers)]
        table["super_pod_list"] = [
            {"super_pod_id": str(n // 2), "server_list": names[n : n + 2]}
            for n in range(0, servers, 2)
        ]
    return table


def _device(rank, chips):
    return {"device_id": str(rank % chips), "device_ip": address(rank)}


def _ranked(schema, rank, chips):
    device = _device(rank, chips) | {"rank_id": str(rank)}
    if schema == "1.2":
        device["super_device_id"] = str(rank % (2 * chips))
        device["host_port"] = str(20000 + rank % chips)
    return device


def _group(ranks, chips):
    instances = [
        {"pod_name": str(n), "server_id": f"node{n}", "devices": [_device(r, chips) for r in own]}
        for n, own in enumerate(ranks)
    ]
    return {"device_count": str(len(ranks) * chips), "instance_list": instances}


def _oldest_group(ranks, chips):
    instances = [
        {"rank_id": str(rank), "server_id": f"node{n}", "devices": [_device(rank, chips)]}
        for n, own in enumerate(ranks)
        for rank in own
    ]
    counts = {"device_num": str(len(instances)), "server_num": str(len(ranks))}
    return counts | {"instance_list": instances}


def _rank(rank, chip):
    inner = [{"addr_type": "EID", "addr": f"{rank:032x}", "ports": ["1/0"]}]
    outer = [
        {"addr_type": "IPv4", "addr": address(2 * rank + die), "ports": [f"{die}/4", f"{die}/5"]}
        for die in range(2)
    ]
    levels = [
        {"net_layer": layer, "net_instance_id": "zone", "net_type": kind, "rank_addr_list": own}
        for layer, kind, own in ((0, "TOPO_FILE_DESC", inner), (1, "CLOS", outer))
    ]
    return {"rank_id": rank, "local_id": chip, "device_id": chip, "level_list": levels}
