"""The one I/O seam. `base.Storage` is the contract; `locate.connect` picks a back end."""
