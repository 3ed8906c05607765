# Builds kind_aws_endpoints.txt into the program, as the text that kind_aws.h declares.
# `make aws-endpoints BOTOCORE=FOLDER` writes it anew, from the botocore package in that folder and
# from the system's older one.

.PHONY: aws-endpoints

AWS_ENDPOINTS := proxy/policy/model/kind_aws_endpoints.txt

$(BUILD)/aws_endpoints.c: $(AWS_ENDPOINTS) $(AWS_ENDPOINTS:.txt=.mk)
	@mkdir -p $(@D)
	$(Q){ echo '#include "proxy/policy/model/kind_aws.h"'; echo 'const char aws_endpoints[] ='; \
	sed '/^#/d; s/.*/"&\\n"/' $<; echo ';'; } > $@

$(BUILD)/aws_endpoints.o: $(BUILD)/aws_endpoints.c $(BUILD)/flags.stamp
	$(call say,cc,$<)
	$(Q)$(COMPILE) $(WARNINGS) -c -o $@ $<

aws-endpoints:
	@test -d '$(BOTOCORE)/botocore' || \
		{ echo 'Give BOTOCORE=FOLDER, a folder that holds the newest botocore package' >&2; exit 1; }
	@mkdir -p $(BUILD)
	$(Q)PYTHONPATH='$(BOTOCORE)' $(PYTHON) $(AWS_ENDPOINTS:.txt=.py) \
		"$$($(PYTHON) -c 'import botocore; print(*botocore.__path__)')" > $(BUILD)/aws_endpoints.txt
	$(Q)mv $(BUILD)/aws_endpoints.txt $(AWS_ENDPOINTS)
