"""The codes in which a memory stores values: TMR, SECDED, ST-DRC and MATE."""
