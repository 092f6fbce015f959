workspace(name = "tftrt_dyn")
